//! The parts of Java's library whose behavior shows through Hive's functions.

pub mod date_pattern;
pub mod digits;
pub mod number_pattern;
pub mod printf;
pub mod random;
pub mod regex;
