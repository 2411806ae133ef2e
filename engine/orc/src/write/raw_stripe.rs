//! Reads whole stripes from a file, to append them to another without decoding them.

use std::sync::Arc;

use skep_types::{Column, HiveType, Result};

use crate::proto::{self, writer_kind};
use crate::read::{File, HIVE_3, Input};
use crate::statistics::StatisticsBuilder;
use crate::{EncodedStripe, WriteOptions, schema};

impl File {
    /// The stripes as they are, if they would mean the same in a file of `columns` that is written with `options`.
    pub fn read_raw_stripes<'a>(
        &'a self,
        input: &'a Arc<dyn Input>,
        columns: &[Column],
        options: &WriteOptions,
    ) -> Result<Option<impl Iterator<Item = Result<EncodedStripe>> + 'a>> {
        let root = HiveType::Struct(columns.to_vec());
        let (mut types, mut unvisited) = (Vec::new(), vec![&root]);
        while let Some(ty) = unvisited.pop() {
            types.push(ty);
            unvisited.extend(schema::get_child_types(ty).into_iter().rev());
        }
        // Other writers differ from ours in their calendar, and in which of their statistics can be trusted.
        let is_plain = |ty: &&HiveType| {
            !matches!(ty, HiveType::Date | HiveType::Timestamp | HiveType::TimestampLocalTz | HiveType::Decimal(..))
        };
        let layout = self.layout;
        let is_trusted = layout.writer == writer_kind::SKEP
            || layout.writer == writer_kind::JAVA && layout.writer_version >= HIVE_3 && types.iter().all(is_plain);
        let is_compatible = self.columns == columns
            && layout.stride == options.stride as u64
            && layout.compression.map(|used| used.algorithm) == options.compression
            && layout.compression.is_none_or(|used| used.block_size <= options.block_size);
        if !is_trusted || !is_compatible {
            return Ok(None);
        }
        let stored = &self.metadata(input)?.stripes;
        let statistics_builders = |stripe: &proto::StripeStatistics| {
            let columns = Some(&stripe.columns).filter(|columns| columns.len() == types.len())?;
            columns
                .iter()
                .zip(&types)
                .map(|(stored, ty)| StatisticsBuilder::from_proto(stored, ty))
                .collect::<Option<Vec<_>>>()
        };
        let statistics_builders = stored
            .iter()
            .map(statistics_builders)
            .collect::<Option<Vec<_>>>()
            .filter(|all| all.len() == self.stripes.len());
        Ok(statistics_builders.map(|statistics_builders| {
            self.stripes.iter().zip(statistics_builders).map(|(stripe, statistics_builders)| {
                Ok(EncodedStripe {
                    parts: vec![input.read(stripe.range.clone())?.into()],
                    info: stripe.stored.clone(),
                    statistics_builders,
                })
            })
        }))
    }
}
