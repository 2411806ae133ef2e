//! The files that hold a SerDe's records.

pub mod blocks;
mod header;
mod lines;
pub mod rcfile;
pub mod sequence;
pub mod splice;
pub mod text;
