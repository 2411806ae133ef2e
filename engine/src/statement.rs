//! A statement between compiling and running, and its result.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use skep_execution::BatchStream;
use skep_types::{Column, HiveType, Result, arrow_schema};

/// A compiled statement, which has changed nothing yet.
pub struct Prepared {
    /// `None` when the statement has no result set.
    pub columns: Option<Vec<Column>>,
    pub(crate) work: BoxFuture<'static, Result<Output>>,
}

#[derive(Default)]
pub struct Output {
    /// Present exactly when [`Prepared::columns`] is.
    pub rows: Option<BatchStream>,
    /// How many rows an insert wrote.
    pub modified_rows: Option<u64>,
}

impl Prepared {
    /// Does the work. A query returns at once and runs as its rows are pulled.
    pub async fn run(self) -> Result<Output> {
        self.work.await
    }

    pub(crate) fn new(
        columns: Option<Vec<Column>>,
        work: impl Future<Output = Result<Output>> + Send + 'static,
    ) -> Self {
        Self { columns, work: work.boxed() }
    }

    /// A statement without a result set.
    pub(crate) fn from_action(work: impl Future<Output = Result<()>> + Send + 'static) -> Self {
        Self::new(None, work.map(|done| done.map(|()| Output::default())))
    }

    /// A statement whose result is small and all text, as those of SHOW and DESCRIBE are.
    pub(crate) fn from_text_rows(
        names: &[&str],
        rows: impl Future<Output = Result<Vec<Vec<Option<String>>>>> + Send + 'static,
    ) -> Self {
        let columns: Vec<_> = names.iter().map(|name| Column::new(*name, HiveType::String)).collect();
        Self::from_rows(columns, rows)
    }

    /// Like [`Self::from_text_rows`], but each value is cast to its column's type.
    pub fn from_rows(
        columns: Vec<Column>,
        rows: impl Future<Output = Result<Vec<Vec<Option<String>>>>> + Send + 'static,
    ) -> Self {
        Self::new(Some(columns.clone()), async move {
            let rows = rows.await?;
            let arrays = columns.iter().enumerate().map(|(index, column)| {
                let cells = rows.iter().map(|row| row.get(index).and_then(Option::as_deref));
                let text: ArrayRef = Arc::new(cells.collect::<StringViewArray>());
                skep_types::cast(&text, &HiveType::String, &column.ty, skep_types::TimeZone::UTC)
            });
            let batch = RecordBatch::try_new(arrow_schema(&columns), arrays.collect::<Result<_>>()?)?;
            Ok(Output { rows: Some(futures::stream::iter([Ok(batch)]).boxed()), modified_rows: None })
        })
    }

    /// A result of one text column.
    pub(crate) fn from_lines(name: &str, lines: impl Future<Output = Result<Vec<String>>> + Send + 'static) -> Self {
        Self::from_text_rows(&[name], async { Ok(lines.await?.into_iter().map(|line| vec![Some(line)]).collect()) })
    }
}
