//! Grouped review, and the pages.
