//! A stall or a sleep of the whole machine costs time, and no work.
