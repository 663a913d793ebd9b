//! What a released Muster stored opens whole.
