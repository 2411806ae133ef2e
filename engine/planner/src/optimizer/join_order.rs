//! Chooses the order of inner joins, and the build side of every join.

use std::collections::HashMap;
use std::rc::Rc;

use datafusion_expr::{Expr, Operator};
use skep_types::Result;

use super::estimate::Estimator;
use crate::context::PlanningContext;
use crate::plan::{Build, Join, JoinKind, Op, Plan, StatementPlan, VarSet, expr};

/// Up to this many inputs every order is tried; beyond it the smallest join is taken at each step.
const MAX_EXHAUSTIVE: usize = 9;
/// Sets of inputs are bits of a `u64`. A longer chain of joins is ordered in parts.
const MAX_INPUTS: usize = 64;
/// The cost of inserting a row into a hash table, relative to probing with a row or emitting one.
const BUILD_COST: f64 = 2.0;

/// A statement that reads less is quick in any order.
const MIN_SAMPLED_BYTES: u64 = 4 << 20;

type InputSet = u64;

/// A plan and its estimated row count.
#[derive(Clone)]
struct EstimatedPlan {
    plan: Plan,
    rows: f64,
}

pub fn reorder_joins(cx: &PlanningContext, statement: &mut StatementPlan) -> Result<()> {
    let mut joins = 0;
    statement.plans().for_each(|plan| plan.walk(&mut |node| joins += usize::from(matches!(node.op, Op::Join(_)))));
    if joins == 0 {
        return Ok(());
    }
    let mut estimator = Estimator::new((joins > 1 && statement.input_bytes() > MIN_SAMPLED_BYTES).then_some(cx));
    for (index, spool) in statement.spools.iter_mut().enumerate() {
        let Some(spool) = spool else { continue };
        let EstimatedPlan { plan, rows } = order_joins(spool.plan.take(), &mut estimator)?;
        spool.plan = plan;
        estimator.spool_rows.insert(index, (rows, spool.vars.clone()));
    }
    for root in &mut statement.roots {
        *root = order_joins(root.take(), &mut estimator)?.plan;
    }
    Ok(())
}

/// The inputs and conditions of a tree of inner joins.
pub fn flatten_inner_joins(plan: Plan) -> (Vec<Plan>, Vec<Expr>) {
    let (mut inputs, mut conditions, mut stack) = (Vec::new(), Vec::new(), vec![plan]);
    while let Some(next) = stack.pop() {
        match next.op {
            Op::Join(Join { kind: JoinKind::Inner, conditions: join_conditions, .. })
                if inputs.len() + stack.len() + 2 <= MAX_INPUTS =>
            {
                conditions.extend(join_conditions);
                stack.extend(next.inputs.into_iter().rev());
            }
            _ => inputs.push(next),
        }
    }
    (inputs, conditions)
}

fn order_joins(mut plan: Plan, estimator: &mut Estimator) -> Result<EstimatedPlan> {
    // Semi and anti joins only remove rows, so each can go before or after the inner joins under it.
    let mut tests = Vec::new();
    while matches!(plan.op, Op::Join(Join { kind: JoinKind::Semi | JoinKind::Anti, .. })) {
        let right = order_joins(plan.inputs.remove(1), estimator)?;
        let left = plan.inputs.remove(0);
        if let Op::Join(join) = std::mem::replace(&mut plan, left).op {
            tests.push((join, right));
        }
    }
    tests.reverse();
    let (inputs, conditions) = flatten_inner_joins(plan);
    let mut inputs = inputs.into_iter().map(|input| order_input(input, estimator)).collect::<Result<Vec<_>>>()?;
    if inputs.len() > 1 && !tests.is_empty() {
        let all_rows = JoinGraph::new(&inputs, &conditions, estimator).find_best_tree().rows;
        let mut later = Vec::new();
        for (join, right) in tests {
            let used = &expr::collect_vars(&join.conditions) - &right.plan.output_ids();
            match inputs.iter_mut().find(|input| input.rows <= all_rows && used.is_subset(&input.plan.output_ids())) {
                Some(input) => {
                    *input = combine_inputs(
                        EstimatedPlan { plan: input.plan.take(), rows: input.rows },
                        join,
                        right,
                        estimator,
                    )
                }
                None => later.push((join, right)),
            }
        }
        tests = later;
    }
    let joined = if inputs.len() == 1 {
        inputs.remove(0)
    } else {
        let graph = JoinGraph::new(&inputs, &conditions, estimator);
        graph.build_plan(&graph.find_best_tree(), &mut inputs)
    };
    Ok(tests.into_iter().fold(joined, |left, (join, right)| combine_inputs(left, join, right, estimator)))
}

/// Orders the joins inside one input of a tree of inner joins.
fn order_input(mut plan: Plan, estimator: &mut Estimator) -> Result<EstimatedPlan> {
    if matches!(plan.op, Op::Join(Join { kind: JoinKind::Inner | JoinKind::Semi | JoinKind::Anti, .. })) {
        return order_joins(plan, estimator);
    }
    let inputs = std::mem::take(&mut plan.inputs).into_iter().map(|input| order_joins(input, estimator));
    let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
    if let Op::Join(join) = plan.op {
        let (right, left) = (inputs.remove(1), inputs.remove(0));
        return Ok(combine_inputs(left, join, right, estimator));
    }
    let rows = estimator.estimate_rows(&plan, &inputs.iter().map(|input| input.rows).collect::<Vec<_>>())?;
    plan.inputs = inputs.into_iter().map(|input| input.plan).collect();
    Ok(EstimatedPlan { plan, rows })
}

/// Builds a join whose inputs cannot be reordered.
fn combine_inputs(left: EstimatedPlan, mut join: Join, right: EstimatedPlan, estimator: &Estimator) -> EstimatedPlan {
    let pair = [left, right];
    let graph = JoinGraph::new(&pair, &join.conditions, estimator);
    let matches = graph.estimate_rows(&graph.leaves[0], &graph.leaves[1]);
    let [left, right] = pair;
    let rows = match join.kind {
        JoinKind::Inner => matches,
        JoinKind::Left => matches.max(left.rows),
        JoinKind::Full => matches.max(left.rows).max(right.rows),
        JoinKind::Semi => matches.min(left.rows),
        JoinKind::Anti => (left.rows - matches).max(left.rows / 2.0),
        JoinKind::Mark(_) => left.rows,
    };
    join.build = choose_build_side(left.rows, right.rows);
    EstimatedPlan { plan: Plan { op: Op::Join(join), inputs: vec![left.plan, right.plan] }, rows: rows.max(1.0) }
}

fn choose_build_side(left_rows: f64, right_rows: f64) -> Build {
    Build { left: left_rows < right_rows, rows: left_rows.min(right_rows), probe_rows: left_rows.max(right_rows) }
}

/// The inputs of some inner joins, and the conditions between them.
struct JoinGraph {
    leaves: Vec<Rc<JoinTree>>,
    classes: Vec<EquivalenceClass>,
    /// The conditions that are not in a class, each with the inputs that it needs and the its selectivity.
    others: Vec<(Expr, InputSet, f64)>,
}

/// Expressions, each on one input, that the conditions make equal. Any two of them can join.
struct EquivalenceClass {
    members: Vec<Member>,
    /// How many values they can have in common.
    domain: f64,
    operator: Operator,
}

struct Member {
    value: Expr,
    input: usize,
    distinct: f64,
    source_rows: f64,
}

struct JoinTree {
    inputs: InputSet,
    rows: f64,
    cost: f64,
    sides: Option<[Rc<JoinTree>; 2]>,
}

impl JoinGraph {
    fn new(inputs: &[EstimatedPlan], conditions: &[Expr], estimator: &Estimator) -> Self {
        let outputs: Vec<VarSet> = inputs.iter().map(|input| input.plan.output_ids()).collect();
        let needs = |value: &Expr| {
            let used = expr::collect_vars([value]);
            (0..inputs.len())
                .filter(|input| !used.is_disjoint(&outputs[*input]))
                .fold(0, |set, input| set | to_input_set(input))
        };
        let member = |value: &Expr| {
            let input = outputs.iter().position(|output| value.any_column_refs() && expr::uses_only(value, output))?;
            let (distinct, source_rows) =
                estimator.get_column_estimate(value).map_or((inputs[input].rows, inputs[input].rows), |estimate| {
                    (estimate.distinct_count, estimate.source_rows)
                });
            Some(Member { value: value.clone(), input, distinct, source_rows })
        };
        let (mut classes, mut others) = (Vec::<EquivalenceClass>::new(), Vec::new());
        for condition in conditions {
            let equality = [Operator::Eq, Operator::IsNotDistinctFrom].into_iter().find_map(|operator| {
                let (left, right) = expr::as_binary(condition, operator)?;
                Some((operator, [member(left)?, member(right)?]))
            });
            let Some((operator, pair)) = equality.filter(|(_, [left, right])| left.input != right.input) else {
                others.push((
                    condition.clone(),
                    needs(condition),
                    estimator.estimate_selectivity(std::slice::from_ref(condition)),
                ));
                continue;
            };
            let overlaps = |class: &mut EquivalenceClass| {
                class.operator == operator
                    && class.members.iter().any(|existing| pair.iter().any(|new| new.value == existing.value))
            };
            let mut members: Vec<Member> = classes.extract_if(.., overlaps).flat_map(|class| class.members).collect();
            for new in pair {
                if !members.iter().any(|existing| existing.value == new.value) {
                    members.push(new);
                }
            }
            let domain = members.iter().map(|member| member.distinct).fold(f64::MAX, f64::min).max(1.0);
            classes.push(EquivalenceClass { members, domain, operator });
        }
        let leaf = |(index, input): (usize, &EstimatedPlan)| {
            Rc::new(JoinTree { inputs: to_input_set(index), rows: input.rows, cost: 0.0, sides: None })
        };
        Self { leaves: inputs.iter().enumerate().map(leaf).collect(), classes, others }
    }

    /// For each class that spans the two trees, its member with the fewest values on each side.
    fn get_join_keys<'a>(
        &'a self,
        left: &JoinTree,
        right: &JoinTree,
    ) -> impl Iterator<Item = (&'a EquivalenceClass, [&'a Member; 2])> {
        let (left, right) = (left.inputs, right.inputs);
        self.classes.iter().filter_map(move |class| {
            let within = |set: InputSet| {
                let members = class.members.iter().filter(|member| set & to_input_set(member.input) != 0);
                members.min_by(|a, b| a.distinct.total_cmp(&b.distinct))
            };
            Some((class, [within(left)?, within(right)?]))
        })
    }

    /// The other conditions that can first be tested when the two trees meet.
    fn get_residual_conditions(
        &self,
        left: &JoinTree,
        right: &JoinTree,
    ) -> impl Iterator<Item = &(Expr, InputSet, f64)> {
        let (left, right) = (left.inputs, right.inputs);
        let is_tested_under = |side: InputSet, needs: InputSet| side.count_ones() > 1 && needs & !side == 0;
        self.others.iter().filter(move |(_, needs, _)| {
            needs & !(left | right) == 0 && !is_tested_under(left, *needs) && !is_tested_under(right, *needs)
        })
    }

    fn estimate_rows(&self, left: &JoinTree, right: &JoinTree) -> f64 {
        // Keys between the same two inputs form one compound key, which has no more values than either has rows.
        let mut compounds: Vec<([usize; 2], f64)> = Vec::new();
        for (class, [a, b]) in self.get_join_keys(left, right) {
            // A row has at most one match in the smaller table, if the key appears to be that table's primary key.
            let smaller = if a.source_rows <= b.source_rows { a } else { b };
            let unique_rows =
                if smaller.distinct >= smaller.source_rows { self.leaves[smaller.input].rows } else { 0.0 };
            let values = class.domain.max(unique_rows);
            match compounds.iter_mut().find(|(pair, _)| *pair == [a.input, b.input]) {
                Some((_, existing)) => {
                    *existing = (*existing * values).min(smaller.source_rows).max(*existing).max(values)
                }
                None => compounds.push(([a.input, b.input], values)),
            }
        }
        let values: f64 = compounds.iter().map(|(_, values)| values).product();
        let selectivity: f64 = self.get_residual_conditions(left, right).map(|(.., selectivity)| selectivity).product();
        (left.rows * right.rows / values * selectivity).clamp(1.0, 1e100)
    }

    fn join_trees(&self, left: &Rc<JoinTree>, right: &Rc<JoinTree>) -> JoinTree {
        let (rows, build) = (self.estimate_rows(left, right), choose_build_side(left.rows, right.rows));
        let is_hashed = self.get_join_keys(left, right).next().is_some()
            || self
                .get_residual_conditions(left, right)
                .any(|(condition, ..)| expr::as_binary(condition, Operator::Eq).is_some());
        let work = if is_hashed { BUILD_COST * build.rows + build.probe_rows } else { left.rows * right.rows };
        JoinTree {
            inputs: left.inputs | right.inputs,
            rows,
            cost: left.cost + right.cost + work + rows,
            sides: Some([left.clone(), right.clone()]),
        }
    }

    fn find_best_tree(&self) -> Rc<JoinTree> {
        let mut trees = self.leaves.clone();
        while trees.len() > MAX_EXHAUSTIVE {
            let pairs = (0..trees.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
            let joins = pairs.map(|(first, second)| (first, second, self.join_trees(&trees[first], &trees[second])));
            let is_product = |tree: &JoinTree| {
                tree.sides.as_ref().is_some_and(|[left, right]| self.get_join_keys(left, right).next().is_none())
            };
            let Some((first, second, tree)) =
                joins.min_by(|a, b| is_product(&a.2).cmp(&is_product(&b.2)).then(a.2.rows.total_cmp(&b.2.rows)))
            else {
                break;
            };
            trees[first] = Rc::new(tree);
            trees.remove(second);
        }
        // The best tree for each subset of what is left, from the best trees of its two halves.
        let mut best: HashMap<usize, Rc<JoinTree>> =
            trees.iter().enumerate().map(|(index, tree)| (1 << index, tree.clone())).collect();
        let all_inputs = (1usize << trees.len()) - 1;
        for subset in (1..=all_inputs).filter(|subset| !subset.is_power_of_two()) {
            let halves = std::iter::successors(Some((subset - 1) & subset), |half| Some(half.checked_sub(1)? & subset));
            let halves = halves.filter(|half| *half != 0 && *half < subset ^ half);
            let cheapest = halves
                .map(|half| self.join_trees(&best[&half], &best[&(subset ^ half)]))
                .min_by(|a, b| a.cost.total_cmp(&b.cost));
            best.extend(cheapest.map(|tree| (subset, Rc::new(tree))));
        }
        best[&all_inputs].clone()
    }

    fn build_plan(&self, tree: &JoinTree, inputs: &mut [EstimatedPlan]) -> EstimatedPlan {
        let Some([left, right]) = &tree.sides else {
            let index = self.leaves.iter().position(|leaf| std::ptr::eq(&**leaf, tree)).unwrap_or_default();
            // Two members of one class on the same input must agree, and no join will compare them.
            let agreements = self.classes.iter().flat_map(|class| {
                let input_members: Vec<_> = class.members.iter().filter(|member| member.input == index).collect();
                input_members.windows(2).map(|pair| class.build_equality(pair[0], pair[1])).collect::<Vec<_>>()
            });
            return EstimatedPlan { plan: inputs[index].plan.take().filter(agreements.collect()), rows: tree.rows };
        };
        let keys = self.get_join_keys(left, right).map(|(class, [a, b])| class.build_equality(a, b));
        let conditions =
            keys.chain(self.get_residual_conditions(left, right).map(|(condition, ..)| condition.clone())).collect();
        let join = Join { kind: JoinKind::Inner, conditions, build: choose_build_side(left.rows, right.rows) };
        let inputs = vec![self.build_plan(left, inputs).plan, self.build_plan(right, inputs).plan];
        EstimatedPlan { plan: Plan { op: Op::Join(join), inputs }, rows: tree.rows }
    }
}

impl EquivalenceClass {
    fn build_equality(&self, left: &Member, right: &Member) -> Expr {
        datafusion_expr::binary_expr(left.value.clone(), self.operator, right.value.clone())
    }
}

fn to_input_set(input: usize) -> InputSet {
    1 << input
}
