//! Serializes a stage's physical plan on the server, and deserializes it on a worker.
//!
//! DataFusion's operators and expressions use its own protobuf messages. Our [`operators`] and [`functions`] are
//! extensions, written as JSON. The files that scans read are not in the plan: see [`splits`].
//!
//! Protobuf decoders limit nesting to 100 levels, which real expressions exceed. So nodes are stored in the flat
//! tables of an [`EncodedPlan`], and refer to their children by index. That also preserves shared nodes.

mod decoder;
mod encoder;
mod functions;
mod operators;
mod predicate;
mod splits;
mod window;

use std::sync::Arc;

use bytes::Bytes;
use datafusion_proto::protobuf;
use prost::Message;
use skep_types::Result;

use self::decoder::PlanDecoder;
use self::encoder::PlanEncoder;
pub use self::splits::decode_splits;
use crate::cluster::{StageDescriptor, WorkerContext, malformed_message_error};
use crate::operators::{Exec, get_partition_count};
use crate::physical::stages::Stage;

/// An index into one of the tables of an [`EncodedPlan`].
type ExprIndex = usize;
type ScalarIndex = usize;
type SchemaIndex = usize;

#[derive(Message)]
struct EncodedPlan {
    /// Children precede their parents, so the last node is the root.
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<protobuf::PhysicalPlanNode>,
    #[prost(message, repeated, tag = "2")]
    exprs: Vec<protobuf::PhysicalExprNode>,
    #[prost(message, repeated, tag = "3")]
    scalars: Vec<protobuf::ScalarValue>,
    #[prost(message, repeated, tag = "4")]
    schemas: Vec<protobuf::Schema>,
    /// Record batches in Arrow's IPC format.
    #[prost(bytes = "vec", repeated, tag = "5")]
    batches: Vec<Vec<u8>>,
}

pub fn encode_stage(stage: &Stage) -> Result<StageDescriptor> {
    let (plan, scans) = PlanEncoder::encode(&stage.plan)?;
    let encode_splits = |partition| splits::encode_splits(&scans, partition);
    Ok(StageDescriptor {
        plan: Bytes::from(plan.encode_to_vec()),
        partition_splits: (0..get_partition_count(&stage.plan)).map(encode_splits).collect::<Result<_>>()?,
        schema: stage.plan.schema(),
        inputs: stage.get_input_stages(),
        exchange_kind: stage.exchange_kind.clone(),
    })
}

/// Decodes [`StageDescriptor::plan`]. This recurses as deep as the plan, so call it on the query thread pool.
pub fn decode_plan(bytes: &[u8], worker: &Arc<WorkerContext>) -> Result<Exec> {
    PlanDecoder::decode(EncodedPlan::decode(bytes).map_err(malformed_message_error)?, worker)
}
