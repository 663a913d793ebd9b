//! Discovery and pull requests.
