//! The splits that one partition of a stage reads. They travel apart from the plan, so a task receives only its own.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion_common::ScalarValue;
use datafusion_proto::protobuf;
use prost::Message;
use serde::{Deserialize, Serialize};
use skep_functions::errors::DataFusionResultExt;
use skep_tables::splits::{FileRange, Split};
use skep_tables::{FormatSpec, InputFile, ScanPartition};
use skep_types::Result;
use skep_warehouse::DataFileDescription;

use super::decoder::get_entry;
use super::encoder::encoding_error;
use crate::cluster::{WorkerContext, from_json, malformed_message_error, to_json};
use crate::operators::scan::{SplitQueue, TaskSplits};

#[derive(Message)]
struct EncodedSplits {
    /// One [`ScanSpec`] for each scan of the stage, as JSON.
    #[prost(bytes = "vec", tag = "1")]
    scans: Vec<u8>,
    #[prost(message, repeated, tag = "2")]
    partition_values: Vec<protobuf::ScalarValue>,
}

#[derive(Default, Serialize, Deserialize)]
struct ScanSpec {
    formats: Vec<Arc<FormatSpec>>,
    partitions: Vec<PartitionSpec>,
    /// Their indices refer to `partitions`.
    splits: Vec<Split>,
}

#[derive(Serialize, Deserialize)]
struct PartitionSpec {
    name: String,
    /// Indices into [`EncodedSplits::partition_values`].
    values: Range<usize>,
    format_index: usize,
    files: Vec<(DataFileDescription, ArchiveMember)>,
}

/// As [`InputFile::member`].
type ArchiveMember = Option<(String, Range<u64>)>;

pub(super) fn encode_splits(scans: &[Arc<SplitQueue>], output_partition: usize) -> Result<Bytes> {
    let mut partition_values = Vec::new();
    let scans = scans.iter().map(|queue| encode_scan(queue, output_partition, &mut partition_values));
    let scans = to_json(&scans.collect::<Result<Vec<_>>>()?)?;
    Ok(EncodedSplits { scans, partition_values }.encode_to_vec().into())
}

fn encode_scan(
    queue: &SplitQueue,
    output_partition: usize,
    values: &mut Vec<protobuf::ScalarValue>,
) -> Result<ScanSpec> {
    let (mut spec, mut format_indices) = (ScanSpec::default(), HashMap::new());
    // A scan under a union can have fewer partitions than its stage.
    let split_indices = queue.pending.get(output_partition).map_or(0..0, |range| range.lock().clone());
    // The ranges of a partition, and of a file, are consecutive.
    let mut previous: Option<&FileRange> = None;
    for split in &queue.splits[split_indices] {
        let mut encoded_split = Split::new();
        for file_range in split {
            let partition = &queue.partitions[file_range.partition_index];
            previous.take_if(|previous| previous.partition_index != file_range.partition_index);
            if previous.is_none() {
                let format =
                    partition.format_spec.as_ref().ok_or_else(|| encoding_error("a scan has no FormatSpec"))?;
                let format_index = *format_indices.entry(Arc::as_ptr(format)).or_insert_with(|| {
                    spec.formats.push(format.clone());
                    spec.formats.len() - 1
                });
                let first_value = values.len();
                for array in &partition.values {
                    let value = ScalarValue::try_from_array(array, 0).map_datafusion_error()?;
                    values.push((&value).try_into().map_err(encoding_error)?);
                }
                let (name, values) = (partition.name.clone(), first_value..values.len());
                spec.partitions.push(PartitionSpec { name, values, format_index, files: Vec::new() });
            }
            let partition_index = spec.partitions.len() - 1;
            let files = &mut spec.partitions[partition_index].files;
            if previous.replace(file_range).is_none_or(|previous| previous.file_index != file_range.file_index) {
                let InputFile { file, member } = &partition.files[file_range.file_index];
                files.push((file.describe(), member.clone()));
            }
            encoded_split.push(FileRange {
                partition_index,
                file_index: files.len() - 1,
                range: file_range.range.clone(),
            });
        }
        spec.splits.push(encoded_split);
    }
    Ok(spec)
}

/// Accepts each of a task's partitions, with its entry of [`crate::cluster::StageDescriptor::partition_splits`].
pub fn decode_splits(partitions: &[(usize, Bytes)], worker: &WorkerContext) -> Result<TaskSplits> {
    let mut task_splits = TaskSplits::default();
    for (output_partition, bytes) in partitions {
        let encoded = EncodedSplits::decode(&bytes[..]).map_err(malformed_message_error)?;
        for (scan_index, spec) in from_json::<Vec<ScanSpec>>(&encoded.scans)?.into_iter().enumerate() {
            task_splits
                .0
                .insert((scan_index, *output_partition), decode_scan(spec, &encoded.partition_values, worker)?);
        }
    }
    Ok(task_splits)
}

fn decode_scan(spec: ScanSpec, values: &[protobuf::ScalarValue], worker: &WorkerContext) -> Result<Arc<SplitQueue>> {
    let formats = spec.formats.iter().map(|format| format.open(&worker.format_options)).collect::<Result<Vec<_>>>()?;
    let decode_value = |index| {
        let value = ScalarValue::try_from(get_entry(values, index)?).map_err(malformed_message_error)?;
        value.to_array().map_datafusion_error()
    };
    let decode_file = |(file, member)| InputFile { file: worker.files.restore_data_file(&file), member };
    let decode_partition = |partition: PartitionSpec| {
        let format = get_entry(&formats, partition.format_index)?.clone();
        Ok(ScanPartition {
            name: partition.name,
            values: partition.values.map(decode_value).collect::<Result<_>>()?,
            ..ScanPartition::unpartitioned(format, partition.files.into_iter().map(decode_file).collect())
        })
    };
    let partitions = spec.partitions.into_iter().map(decode_partition).collect::<Result<_>>()?;
    Ok(SplitQueue::new(Arc::new(partitions), spec.splits, 1))
}
