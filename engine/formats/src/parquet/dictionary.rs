//! Encodes a flat column of strings or decimals with a dictionary. For strings ORC's is twice as fast as the library's,
//! and for decimals the library has none in the version of the format that Hive reads.

use std::io::{self, Write};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::Decimal128Type;
use bytes::Bytes;
use hashbrown::HashMap;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use skep_codec::{Algorithm, Codec, Effort};
use skep_orc::Dictionary;
use skep_types::{HiveType, Result};

use super::hybrid;
use super::output::EncodedChunk;

const PAGE_ROWS: usize = 20_480;
/// Longer values are not worth their space in the footer.
const MAX_BOUND_BYTES: usize = 256;

type Compress = fn(&[u8], &mut Vec<u8>) -> io::Result<()>;

pub struct DictionaryChunk {
    compression: (Compression, Compress),
    values: Values,
    /// The definition level of each row: 0 for NULL.
    levels: Vec<u8>,
}

/// Those that are not NULL.
enum Values {
    Strings(Box<Dictionary>),
    Decimals { entries: Vec<i128>, keys_by_value: HashMap<i128, u32>, keys: Vec<u32> },
}

impl DictionaryChunk {
    /// `None` for a type or a codec that is left to the library.
    pub fn new(ty: &HiveType, compression: Compression) -> Option<Self> {
        let compress: Compress = match compression {
            Compression::UNCOMPRESSED => |plain, output| output.write_all(plain),
            Compression::SNAPPY => |plain, output| Algorithm::Snappy.compress(plain, Effort::Default, output),
            Compression::GZIP(_) => |plain, output| Codec::Gzip.compress(plain, output),
            Compression::ZSTD(_) => |plain, output| Algorithm::Zstd.compress(plain, Effort::Default, output),
            _ => return None,
        };
        let values = match ty {
            HiveType::Decimal(..) => {
                Values::Decimals { entries: Vec::new(), keys_by_value: HashMap::new(), keys: Vec::new() }
            }
            _ => Values::Strings(ty.is_text().then(Box::default)?),
        };
        Some(Self { compression: (compression, compress), values, levels: Vec::new() })
    }

    pub fn size(&self) -> usize {
        self.levels.len()
            + match &self.values {
                Values::Strings(dictionary) => dictionary.size(),
                Values::Decimals { entries, keys_by_value, keys } => {
                    16 * entries.len() + 32 * keys_by_value.capacity() + 4 * keys.len()
                }
            }
    }

    pub fn write(&mut self, array: &ArrayRef) -> Result<()> {
        let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
            self.levels.resize(self.levels.len() + array.len(), 1);
            self.values.extend(array);
            return Ok(());
        };
        self.levels.extend(nulls.iter().map(u8::from));
        let present = arrow::compute::filter(array, &BooleanArray::new(nulls.inner().clone(), None))?;
        self.values.extend(&present);
        Ok(())
    }

    pub fn close(self, column: ColumnDescPtr) -> Result<EncodedChunk, ParquetError> {
        let (compression, compress) = self.compression;
        let packed = |plain: &[u8]| {
            let mut output = Vec::new();
            compress(plain, &mut output).map(|()| Bytes::from(output))
        };
        let mut output = TrackedWrite::new(Vec::new());
        let mut pages = SerializedPageWriter::new(&mut output);

        let (plain, entries, statistics) =
            self.values.encode_dictionary_and_statistics(column.type_length() as usize, self.levels.len());
        let (buf, num_values) = (packed(&plain)?, entries as u32);
        let page = Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
        let first = pages.write_page(CompressedPage::new(page, plain.len()))?;

        let (mut keys, mut plain_size) = (self.values.keys(), first.uncompressed_size);
        for levels in self.levels.chunks(PAGE_ROWS) {
            let plain = encode_data_page(levels, &mut keys);
            let page = Page::DataPage {
                buf: packed(&plain)?,
                num_values: levels.len() as u32,
                encoding: Encoding::RLE_DICTIONARY,
                def_level_encoding: Encoding::RLE,
                rep_level_encoding: Encoding::RLE,
                statistics: None,
            };
            plain_size += pages.write_page(CompressedPage::new(page, plain.len()))?.uncompressed_size;
        }

        let (bytes, rows) = (Bytes::from(output.into_inner()?), self.levels.len());
        let metadata = ColumnChunkMetaData::builder(column)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_compression(compression)
            .set_num_values(rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(plain_size as i64)
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(first.bytes_written as i64)
            .set_statistics(statistics)
            .build()?;
        Ok(EncodedChunk::new(bytes, metadata, rows))
    }
}

impl Values {
    fn extend(&mut self, array: &ArrayRef) {
        match self {
            Self::Strings(dictionary) => dictionary.extend(array.as_string_view()),
            Self::Decimals { entries, keys_by_value, keys } => {
                keys.extend(array.as_primitive::<Decimal128Type>().values().iter().map(|value| {
                    *keys_by_value.entry(*value).or_insert_with(|| {
                        entries.push(*value);
                        entries.len() as u32 - 1
                    })
                }));
            }
        }
    }

    fn keys(&self) -> &[u32] {
        match self {
            Self::Strings(dictionary) => &dictionary.keys,
            Self::Decimals { keys, .. } => keys,
        }
    }

    /// The dictionary's page, how many entries it has, and the column's statistics. A decimal takes `width` bytes.
    fn encode_dictionary_and_statistics(&self, width: usize, rows: usize) -> (Vec<u8>, usize, Statistics) {
        let nulls = Some((rows - self.keys().len()) as u64);
        match self {
            Self::Strings(dictionary) => {
                let (entries, mut page) =
                    ((0..dictionary.entries() as u32).map(|key| dictionary.entry(key)), Vec::new());
                for entry in entries.clone() {
                    page.extend((entry.len() as u32).to_le_bytes());
                    page.extend_from_slice(entry);
                }
                let is_short = |bound: &&[u8]| bound.len() <= MAX_BOUND_BYTES;
                let bounds = entries.clone().min().filter(is_short).zip(entries.max().filter(is_short));
                let (min, max) = bounds.map(|(min, max)| (ByteArray::from(min), ByteArray::from(max))).unzip();
                (page, dictionary.entries(), Statistics::new(min, max, None, nulls, false))
            }
            Self::Decimals { entries, .. } => {
                let stored = |value: &i128| value.to_be_bytes().into_iter().skip(16 - width);
                let bound = |value: &i128| FixedLenByteArray::from(stored(value).collect::<Vec<_>>());
                let (min, max) = (entries.iter().min().map(bound), entries.iter().max().map(bound));
                let page = entries.iter().flat_map(stored).collect();
                (page, entries.len(), Statistics::new(min, max, None, nulls, false))
            }
        }
    }
}

/// The levels after their length, and then as many of `keys` as they call for, after their width.
fn encode_data_page(levels: &[u8], keys: &mut &[u32]) -> Vec<u8> {
    let levels: Vec<_> = levels.iter().map(|level| u32::from(*level)).collect();
    let mut page = vec![0; 4];
    hybrid::encode(&levels, 1, &mut page);
    let length = page.len() as u32 - 4;
    page[..4].copy_from_slice(&length.to_le_bytes());
    let keys = keys.split_off(..levels.iter().sum::<u32>() as usize).unwrap_or_default();
    let width = keys.iter().fold(1, |bits, key| bits | key).ilog2() + 1;
    page.push(width as u8);
    hybrid::encode(keys, width, &mut page);
    page
}
