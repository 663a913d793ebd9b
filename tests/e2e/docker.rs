//! A fault of Docker costs time, and no work.
