//! Lists of repositories, as people keep them.
