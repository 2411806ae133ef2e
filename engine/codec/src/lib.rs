//! Hadoop's compression codecs and their framing.
//!
//! A [`Codec`] is what Hadoop wraps around a text file or a SequenceFile's records: read it with a [`Decoder`] and
//! write it with an [`Encoder`]. An [`Algorithm`] is the bare block compression underneath, which ORC frames itself.

mod algorithm;
mod bzip2_blocks;
mod decoder;
mod encoder;
mod frames;
mod gzip;
mod hadoop_blocks;
mod lzo;
mod lzop;
#[cfg(test)]
mod tests;

pub use algorithm::{Algorithm, Effort};
pub use decoder::Decoder;
pub use encoder::{CompressedChunk, Encoder};

/// The most that one compressed block may hold. Hadoop's own are 256 KiB.
const MAX_BLOCK: usize = 256 << 20;

fn corrupt_data_error(cause: impl std::fmt::Display) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, format!("the compressed data is damaged ({cause})"))
}

/// One of Hadoop's `CompressionCodec` classes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Codec {
    /// `DefaultCodec`: a zlib stream.
    Deflate,
    Gzip,
    Bzip2,
    Snappy,
    Lz4,
    Zstd,
    /// `LzoCodec`: LZO1X blocks in Hadoop's block framing.
    Lzo,
    /// `LzopCodec`: the file format of the `lzop` program.
    Lzop,
}

impl Codec {
    pub const ALL: [Self; 8] =
        [Self::Deflate, Self::Gzip, Self::Bzip2, Self::Snappy, Self::Lz4, Self::Zstd, Self::Lzo, Self::Lzop];

    /// Finds a codec by its class, in any package, since the LZO and Zstandard codecs have been shipped under several.
    /// Hadoop's short aliases (`gzip`, `snappy`) work too.
    pub fn from_class_name(name: &str) -> Option<Self> {
        let class = name.trim().rsplit('.').next()?.to_ascii_lowercase();
        Some(match class.strip_suffix("codec").unwrap_or(&class) {
            "default" | "deflate" => Self::Deflate,
            "gzip" => Self::Gzip,
            "bzip2" => Self::Bzip2,
            "snappy" => Self::Snappy,
            "lz4" => Self::Lz4,
            "zstandard" | "zstd" => Self::Zstd,
            "lzo" => Self::Lzo,
            "lzop" => Self::Lzop,
            _ => return None,
        })
    }

    /// The codec that a file's extension names.
    pub fn from_file_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|codec| name.ends_with(codec.extension()))
    }

    pub fn class_name(self) -> &'static str {
        match self {
            Self::Deflate => "org.apache.hadoop.io.compress.DefaultCodec",
            Self::Gzip => "org.apache.hadoop.io.compress.GzipCodec",
            Self::Bzip2 => "org.apache.hadoop.io.compress.BZip2Codec",
            Self::Snappy => "org.apache.hadoop.io.compress.SnappyCodec",
            Self::Lz4 => "org.apache.hadoop.io.compress.Lz4Codec",
            Self::Zstd => "org.apache.hadoop.io.compress.ZStandardCodec",
            Self::Lzo => "com.hadoop.compression.lzo.LzoCodec",
            Self::Lzop => "com.hadoop.compression.lzo.LzopCodec",
        }
    }

    /// The file extension, with its dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Deflate => ".deflate",
            Self::Gzip => ".gz",
            Self::Bzip2 => ".bz2",
            Self::Snappy => ".snappy",
            Self::Lz4 => ".lz4",
            Self::Zstd => ".zst",
            Self::Lzo => ".lzo_deflate",
            Self::Lzop => ".lzo",
        }
    }

    /// The algorithm's short name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Deflate => "zlib",
            Self::Gzip => "gzip",
            Self::Bzip2 => "bzip2",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
            Self::Lzo => "lzo",
            Self::Lzop => "lzop",
        }
    }
}
