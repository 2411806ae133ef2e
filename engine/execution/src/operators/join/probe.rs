//! Builds the output of each join type from the matching row pairs.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion_common::{JoinSide, JoinType};
use datafusion_physical_plan::joins::utils::ColumnIndex;
use skep_planner::plan::constant;
use skep_types::{Result, create_batch};

use super::HashJoin;
use super::index::{END, Lookup, Pairs};
use super::table::{Table, evaluate_keys};

pub struct Probe {
    pub join: Arc<HashJoin>,
    pub table: Arc<Table>,
    pub schema: SchemaRef,
    pub batch_rows: usize,
}

/// `None` is a step without output. One batch can take hours, so the steps are yield points for cancellation.
pub type Steps = Box<dyn Iterator<Item = Result<Option<RecordBatch>>> + Send>;

/// The row indices of each side for one output batch. An absent side is all NULL.
#[derive(Default)]
struct RowSelection<'a> {
    build: Option<UInt32Array>,
    probe: Option<(&'a RecordBatch, UInt32Array)>,
    marks: Option<BooleanBuffer>,
}

impl Probe {
    /// Returns the output for one probe batch, in probe order.
    pub fn probe_batch(self: Arc<Self>, rows: RecordBatch) -> Result<Steps> {
        let mut lookup = self.table.index.look_up(&evaluate_keys(&self.join.probe_keys, &rows)?)?;
        let tracks = HashJoin::keeps_unmatched_probe(self.join.kind) || self.join.kind == JoinType::RightSemi;
        let mut matched = vec![false; if tracks { rows.num_rows() } else { 0 }];
        let step = move || (lookup.done < rows.num_rows()).then(|| self.probe_step(&rows, &mut lookup, &mut matched));
        Ok(Box::new(std::iter::from_fn(step)))
    }

    fn probe_step(&self, rows: &RecordBatch, lookup: &mut Lookup, matched: &mut [bool]) -> Result<Option<RecordBatch>> {
        let first = lookup.done;
        let pairs = self.table.index.next_pairs(lookup, self.join.needs_one_match(), self.batch_rows);
        let pairs = self.apply_join_filter(pairs, rows)?;
        if self.join.marks_build() {
            // Writing a flag that is already set would invalidate its cache line on other cores.
            let marks = pairs.build.iter().map(|row| &self.table.marks[*row as usize]);
            marks.filter(|mark| !mark.load(Relaxed)).for_each(|mark| mark.store(true, Relaxed));
        }
        if !matched.is_empty() {
            pairs.probe.iter().for_each(|row| matched[*row as usize] = true);
        }
        self.build_output(match self.join.kind {
            JoinType::Inner | JoinType::Left => {
                RowSelection { build: Some(pairs.build.into()), probe: Some((rows, pairs.probe.into())), marks: None }
            }
            JoinType::Right | JoinType::Full => {
                let Pairs { build, probe } = add_unmatched_rows(pairs, first..lookup.done, matched);
                let is_real = BooleanBuffer::collect_bool(build.len(), |index| build[index] != END);
                // Arrow reads the row of a NULL index too if it is in bounds, and that branch is unpredictable.
                let build: Vec<_> = build.into_iter().map(|row| if row == END { 0 } else { row }).collect();
                let build =
                    (is_real.count_set_bits() > 0).then(|| UInt32Array::new(build.into(), Some(is_real.into())));
                RowSelection { build, probe: Some((rows, probe.into())), marks: None }
            }
            JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark if lookup.done == rows.num_rows() => {
                let marks = BooleanBuffer::collect_bool(matched.len(), |row| matched[row]);
                RowSelection {
                    build: None,
                    probe: Some((rows, self.select_output_rows(&marks, 0))),
                    marks: Some(marks),
                }
            }
            _ => RowSelection::default(),
        })
    }

    /// Emits the build rows that depend on their match flags, if this is the last partition to finish.
    pub fn emit_unmatched_rows(self: Arc<Self>) -> Result<Steps> {
        if !self.join.marks_build() || self.table.probers.fetch_sub(1, AcqRel) > 1 {
            return Ok(Box::new(std::iter::empty()));
        }
        if self.join.needs_one_match() {
            self.table.index.mark_duplicates(&self.table.marks)?;
        }
        Ok(Box::new((0..self.table.marks.len()).step_by(self.batch_rows).map(move |first| {
            let marks = &self.table.marks[first..];
            let marks = BooleanBuffer::collect_bool(marks.len().min(self.batch_rows), |row| marks[row].load(Relaxed));
            self.build_output(RowSelection {
                build: Some(self.select_output_rows(&marks, first)),
                probe: None,
                marks: Some(marks),
            })
        })))
    }

    /// Returns the indices of the rows from `first` on that the join emits, given their match flags.
    fn select_output_rows(&self, marks: &BooleanBuffer, first: usize) -> UInt32Array {
        let retained = match self.join.kind {
            JoinType::LeftSemi | JoinType::RightSemi => marks.clone(),
            JoinType::LeftMark | JoinType::RightMark => BooleanBuffer::new_set(marks.len()),
            _ => !marks,
        };
        retained.set_indices_u32().map(|row| first as u32 + row).collect::<Vec<_>>().into()
    }

    fn apply_join_filter(&self, pairs: Pairs, rows: &RecordBatch) -> Result<Pairs> {
        let Some(filter) = self.join.filter.as_ref().filter(|_| !pairs.build.is_empty()) else { return Ok(pairs) };
        let (build, probe) = (UInt32Array::from(pairs.build), UInt32Array::from(pairs.probe));
        let selection = RowSelection { build: Some(build.clone()), probe: Some((rows, probe.clone())), marks: None };
        let passed = constant::evaluate_condition(
            filter.expression(),
            &self.build_batch(filter.schema(), filter.column_indices(), &selection)?,
        )?;
        let passed = passed.nulls().map_or_else(|| passed.values().clone(), |nulls| passed.values() & nulls.inner());
        let (build, probe) = passed.set_indices().map(|index| (build.value(index), probe.value(index))).unzip();
        Ok(Pairs { build, probe })
    }

    fn build_output(&self, selection: RowSelection) -> Result<Option<RecordBatch>> {
        (selection.len() > 0).then(|| self.build_batch(&self.schema, &self.join.columns, &selection)).transpose()
    }

    fn build_batch(
        &self,
        schema: &SchemaRef,
        columns: &[ColumnIndex],
        selection: &RowSelection,
    ) -> Result<RecordBatch> {
        let count = selection.len();
        let is_whole_probe = selection.probe.as_ref().is_some_and(|(rows, selection)| {
            count == rows.num_rows()
                && selection.values().iter().zip(0..).fold(true, |all, (row, index)| all & (*row == index))
        });
        let column = |(index, column): (usize, &ColumnIndex)| -> Result<ArrayRef> {
            let find_column = || self.table.columns.iter().find(|(position, _)| *position == column.index);
            Ok(match (column.side, selection.build.as_ref().zip(find_column()), &selection.probe, &selection.marks) {
                (JoinSide::Left, Some((selection, (_, values))), ..) => take(values, selection, None)?,
                (JoinSide::Right, _, Some((rows, _)), _) if is_whole_probe => rows.column(column.index).clone(),
                (JoinSide::Right, _, Some((rows, selection)), _) => take(rows.column(column.index), selection, None)?,
                (JoinSide::None, _, _, Some(marks)) => Arc::new(BooleanArray::from(marks.clone())),
                _ => new_null_array(schema.field(index).data_type(), count),
            })
        };
        create_batch(schema.clone(), columns.iter().enumerate().map(column).collect::<Result<_>>()?, count)
    }
}

impl RowSelection<'_> {
    fn len(&self) -> usize {
        self.probe.as_ref().map(|(_, rows)| rows).or(self.build.as_ref()).map_or(0, Array::len)
    }
}

/// Adds a pair with [`END`] for each unmatched probe row in `done`.
fn add_unmatched_rows(pairs: Pairs, done: Range<usize>, matched: &[bool]) -> Pairs {
    // Usually each row has at most one pair, which can be placed without a branch.
    let are_apart =
        pairs.probe.is_sorted_by(|a, b| a < b) && pairs.probe.last().is_none_or(|row| (*row as usize) < done.end);
    if are_apart && matched[done.clone()].iter().filter(|matched| **matched).count() == pairs.probe.len() {
        let mut build = vec![END; done.len()];
        pairs.probe.iter().zip(pairs.build).for_each(|(row, build_row)| build[*row as usize - done.start] = build_row);
        return Pairs { build, probe: (done.start as u32..done.end as u32).collect() };
    }
    let capacity = pairs.build.len() + done.len();
    let (mut all, mut index) = (Pairs { build: Vec::with_capacity(capacity), probe: Vec::with_capacity(capacity) }, 0);
    for row in done.filter(|row| !matched[*row]) {
        while pairs.probe.get(index).is_some_and(|probe| (*probe as usize) < row) {
            all.build.push(pairs.build[index]);
            all.probe.push(pairs.probe[index]);
            index += 1;
        }
        all.build.push(END);
        all.probe.push(row as u32);
    }
    all.build.extend(&pairs.build[index..]);
    all.probe.extend(&pairs.probe[index..]);
    all
}
