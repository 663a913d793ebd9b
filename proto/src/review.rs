//! Grouped review.
