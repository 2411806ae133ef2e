//! Building arrays, maps, structs and unions, and accessing their members.

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, DynComparator, UInt32Array, make_comparator, new_null_array,
};
use arrow::compute::{SortOptions, interleave, nullif, take};
use arrow::datatypes::Int8Type;
use skep_types::{Column, Error, HiveType, Result, TimeZone, common_type, comparison_type};

use crate::TypedExpr;
use crate::batch::{Batch, ListOffsets, Row};
use crate::binding::{BindCall, EntryPoint, FunctionBinding};
use crate::call::Call;
use crate::function::Function as F;
use crate::generator::build_struct_array;
use crate::kernel::{Identity, Kernel};
use crate::ordering::create_comparator;

pub const FUNCTIONS: &[F] = &[
    F::scalar("array([value, ...])", "An array of the values.", "array(1, null) => [1,null]", bind_array),
    F::scalar(
        "map([key, value, ...])",
        "A map. The last value of a repeated key is kept.",
        r#"map('a', 1) => {"a":1}"#,
        bind_map,
    ),
    F::scalar(
        "struct(value, ...)",
        "A struct with fields col1, col2 and so on.",
        r#"struct(1) => {"col1":1}"#,
        |call| {
            let names = (1..=call.args.len()).map(|index| format!("col{index}")).collect();
            bind_struct(call, names)
        },
    ),
    F::scalar(
        "named_struct(name, value, ...)",
        "A struct with these fields.",
        r#"named_struct('a', 1) => {"a":1}"#,
        bind_named_struct,
    ),
    F::scalar(
        "create_union(tag, value, ...)",
        "A union that holds the value at the tag's place, counting from 0.",
        r#"create_union(1, 7, 'a') => {1:"a"}"#,
        create_union,
    ),
    F::scalar(
        "extract_union(value[, int tag])",
        "A union as a struct with fields tag_0, tag_1 and so on, or just one of those.",
        r#"extract_union(create_union(0, 7, 'a')) => {"tag_0":7,"tag_1":null}"#,
        bind_extract_union,
    ),
    F::scalar(
        "collection[key]",
        "An array's element, counting from 0, or a map's value. NULL if there is none.",
        "array(5, 6)[1], map('a', 1)['b'] => 6, NULL",
        bind_index,
    )
    .named("index"),
    F::scalar(
        "size(collection)",
        "The number of elements or entries, and -1 for NULL.",
        "size(array(5, 6)) => 2",
        bind_size,
    ),
    F::scalar("map_keys(map)", "The keys, as an array.", r#"map_keys(map('a', 1)) => ["a"]"#, |call| {
        bind_map_keys_or_values(call, 0)
    }),
    F::scalar("map_values(map)", "The values, as an array.", "map_values(map('a', 1)) => [1]", |call| {
        bind_map_keys_or_values(call, 1)
    }),
    F::scalar(
        "array_contains(array, value)",
        "Whether the array holds the value. False if either is NULL.",
        "array_contains(array(1, 2), 2) => true",
        bind_array_contains,
    ),
    F::scalar(
        "sort_array(array)",
        "The elements in ascending order.",
        "sort_array(array(2, null, 1)) => [null,1,2]",
        bind_sort_array,
    ),
    F::scalar(
        "sort_array_by(array, string field, ...)",
        "Sorts structs by the named fields. The last argument may be 'ASC' or 'DESC'.",
        r#"sort_array_by(array(struct(1), struct(2)), 'col1', 'DESC') => [{"col1":2},{"col1":1}]"#,
        bind_sort_array_by,
    ),
];

/// Gathers values, each named by its source and its index there, or NULL.
pub fn interleave_rows(
    sources: &[&ArrayRef],
    choices: impl Iterator<Item = Option<(usize, usize)>>,
) -> Result<ArrayRef> {
    let mut sources: Vec<&dyn Array> = sources.iter().map(|source| source.as_ref()).collect();
    let (missing, nothing) = (new_null_array(sources[0].data_type(), 1), (sources.len(), 0));
    sources.push(&missing);
    Ok(interleave(&sources, &choices.map(|choice| choice.unwrap_or(nothing)).collect::<Vec<_>>())?)
}

pub fn get_element_type(call: &Call, index: usize) -> Result<HiveType> {
    match call.ty(index) {
        HiveType::Array(element) => Ok(element.as_ref().clone()),
        _ => Err(call.wrong_type_error(index, "an array")),
    }
}

/// The common type of some arguments. Hive makes it STRING if they are all bare NULLs, or there are none.
fn unify_member_types(call: &mut Call, indices: impl Iterator<Item = usize>) -> Result<HiveType> {
    let indices: Vec<_> = indices.collect();
    match call.unify(&indices, common_type)? {
        HiveType::Void => {
            indices.iter().try_for_each(|index| call.cast(*index, &HiveType::String)).map(|()| HiveType::String)
        }
        ty => Ok(ty),
    }
}

/// Gathers values of the arguments, each named by its argument and its index there.
pub fn gather_arguments(
    batch: &Batch,
    ty: &HiveType,
    arguments: &[usize],
    choices: &[(usize, usize)],
) -> Result<ArrayRef> {
    let sources: Vec<&dyn Array> = arguments.iter().map(|index| batch.input(*index).array.as_ref()).collect();
    if choices.is_empty() { Ok(new_null_array(&ty.arrow_type(), 0)) } else { Ok(interleave(&sources, choices)?) }
}

fn bind_array(mut call: Call) -> Result<TypedExpr> {
    let indices: Vec<_> = (0..call.args.len()).collect();
    let element = unify_member_types(&mut call, indices.iter().copied())?;
    call.with_null_rows().bind_kernel(HiveType::array(element.clone()), move |batch| {
        let mut choices = Vec::with_capacity(batch.rows * indices.len());
        let shape = batch.build_list_offsets(|row| {
            choices.extend(indices.iter().map(|index| (*index, row.argument_index(*index))));
            Some(choices.len())
        })?;
        shape.with(gather_arguments(batch, &element, &indices, &choices)?)
    })
}

fn bind_map(mut call: Call) -> Result<TypedExpr> {
    let width = call.args.len();
    if !width.is_multiple_of(2) {
        return Err(call.wrong_count_error("Arguments must be in key/value pairs"));
    }
    let (keys, values): (Vec<_>, Vec<_>) = (0..width).step_by(2).map(|index| (index, index + 1)).unzip();
    let (key, value) =
        (unify_member_types(&mut call, keys.iter().copied())?, unify_member_types(&mut call, values.iter().copied())?);
    if key.is_nested() {
        return Err(call.wrong_type_error(0, "of a primitive type"));
    }
    call.with_null_rows().bind_kernel(HiveType::map(key.clone(), value.clone()), move |batch| {
        let all = |arguments: &[usize], ty| {
            let rows = batch.iter_rows().flatten();
            let choices = rows.flat_map(|row| {
                arguments.iter().enumerate().map(move |(pair, index)| (pair, row.argument_index(*index)))
            });
            gather_arguments(batch, ty, arguments, &choices.collect::<Vec<_>>())
        };
        let shape = batch.build_list_offsets(|row| Some((row.index + 1) * keys.len()))?;
        build_map_array(shape, all(&keys, &key)?, all(&values, &value)?)
    })
}

/// Makes maps of lists of keys and values. As in a `LinkedHashMap`, a repeated key keeps its first position and its
/// last value.
pub fn build_map_array(shape: ListOffsets, keys: ArrayRef, values: ArrayRef) -> Result<ArrayRef> {
    let order = create_ascending_comparator(&keys, &keys)?;
    let (mut retained, mut lengths, mut entries) = (Vec::new(), Vec::new(), Vec::<(u32, u32)>::new());
    for ends in shape.0.windows(2) {
        entries.clear();
        entries.extend((ends[0] as u32..ends[1] as u32).map(|index| (index, index)));
        entries.sort_by(|a, b| order(a.0 as usize, b.0 as usize));
        entries.dedup_by(|later, first| {
            let is_repeat = order(later.0 as usize, first.0 as usize).is_eq();
            first.1 = if is_repeat { later.1 } else { first.1 };
            is_repeat
        });
        entries.sort_unstable();
        lengths.push(entries.len());
        retained.extend_from_slice(&entries);
    }
    if retained.len() == keys.len() {
        return shape.with(build_struct_array(["key", "value"], vec![keys, values], None)?);
    }
    let (key_indices, value_indices): (Vec<_>, Vec<_>) = retained.into_iter().unzip();
    let columns = vec![
        take(&keys, &UInt32Array::from(key_indices), None)?,
        take(&values, &UInt32Array::from(value_indices), None)?,
    ];
    ListOffsets(arrow::buffer::OffsetBuffer::from_lengths(lengths), shape.1).with(build_struct_array(
        ["key", "value"],
        columns,
        None,
    )?)
}

fn bind_struct(mut call: Call, names: Vec<String>) -> Result<TypedExpr> {
    let fields = names.iter().zip(&call.args).map(|(name, arg)| Column::new(name, arg.ty.clone())).collect();
    call.name = format!("struct<{}>", names.join(","));
    call.bind_kernel(HiveType::Struct(fields), move |batch| {
        build_struct_array(names.iter().map(String::as_str), batch.columns()?, None)
    })
}

fn bind_named_struct(mut call: Call) -> Result<TypedExpr> {
    if !call.args.len().is_multiple_of(2) {
        return Err(call.wrong_count_error("NAMED_STRUCT expects an even number of arguments"));
    }
    let names = (0..call.args.len())
        .step_by(2)
        .map(|index| Ok(call.get_constant_str(index)?.to_lowercase()))
        .collect::<Result<_>>()?;
    call.args = call.args.into_iter().skip(1).step_by(2).collect();
    bind_struct(call, names)
}

fn create_union(mut call: Call) -> Result<TypedExpr> {
    call.cast(0, &HiveType::TinyInt)?;
    let alternatives: Vec<_> = call.args[1..].iter().map(|arg| arg.ty.clone()).collect();
    let names: Vec<_> =
        get_struct_fields(&HiveType::union_struct(&alternatives)).iter().map(|field| field.name.clone()).collect();
    call.bind_kernel(HiveType::Union(alternatives), move |batch| {
        let mut columns = batch.columns()?;
        let tags = columns[0].as_primitive::<Int8Type>().clone();
        if let Some(tag) = tags.iter().flatten().find(|tag| !(0..batch.width() as i64 - 1).contains(&i64::from(*tag))) {
            return Err(Error::execution(format!("create_union has no value for the tag {tag}")));
        }
        for (tag, column) in columns[1..].iter_mut().enumerate() {
            *column = mask_rows(column, &BooleanArray::from_unary(&tags, |found| found as usize != tag))?;
        }
        build_struct_array(names.iter().map(String::as_str), columns, batch.nulls(0))
    })
}

/// Sets to NULL the values that are marked.
fn mask_rows(column: &ArrayRef, marked: &BooleanArray) -> Result<ArrayRef> {
    if column.data_type().is_null() { Ok(column.clone()) } else { Ok(nullif(column, marked)?) }
}

fn get_struct_fields(ty: &HiveType) -> &[Column] {
    if let HiveType::Struct(fields) = ty { fields } else { &[] }
}

fn bind_extract_union(mut call: Call) -> Result<TypedExpr> {
    let (from, to) = (call.ty(0).clone(), unions_as_structs(call.ty(0)));
    if from == to || call.args.len() == 2 && !matches!(from, HiveType::Union(_)) {
        return Err(call.wrong_type_error(0, "a union"));
    }
    let tag = (call.args.len() == 2).then(|| call.get_constant_int(1)).transpose()?;
    let extracted = call.bind_kernel(to, move |batch| drop_tags(&batch.column(0)?, &from))?;
    tag.map_or(Ok(extracted.clone()), |tag| field(extracted, &format!("tag_{tag}")))
}

fn unions_as_structs(ty: &HiveType) -> HiveType {
    let field = |name: String, ty| Column::new(name, unions_as_structs(ty));
    match ty {
        HiveType::Array(element) => HiveType::array(unions_as_structs(element)),
        HiveType::Map(key, value) => HiveType::map(key.as_ref().clone(), unions_as_structs(value)),
        HiveType::Struct(fields) => HiveType::Struct(fields.iter().map(|f| field(f.name.clone(), &f.ty)).collect()),
        HiveType::Union(all) => {
            HiveType::Struct(all.iter().enumerate().map(|(tag, ty)| field(format!("tag_{tag}"), ty)).collect())
        }
        primitive => primitive.clone(),
    }
}

fn drop_tags(array: &ArrayRef, ty: &HiveType) -> Result<ArrayRef> {
    match ty.storage_type() {
        HiveType::Array(element) => {
            ListOffsets::of(array.as_list()).with(drop_tags(array.as_list::<i32>().values(), &element)?)
        }
        HiveType::Struct(stored) => {
            let members = array.as_struct().columns().iter().zip(&stored).skip(matches!(ty, HiveType::Union(_)).into());
            let columns = members.map(|(column, field)| drop_tags(column, &field.ty)).collect::<Result<_>>()?;
            build_struct_array(
                get_struct_fields(&unions_as_structs(ty)).iter().map(|field| field.name.as_str()),
                columns,
                array.nulls().cloned(),
            )
        }
        _ => Ok(array.clone()),
    }
}

/// `value.name`, of a struct or of each struct in an array.
pub fn field(value: TypedExpr, name: &str) -> Result<TypedExpr> {
    let (members, in_array) = match &value.ty {
        HiveType::Struct(members) => (members.as_slice(), false),
        HiveType::Array(element) if matches!(**element, HiveType::Struct(_)) => (get_struct_fields(element), true),
        _ => {
            return Err(Error::coded(
                10042,
                format!(". Operator is only supported on struct or list of struct types '{name}'"),
            ));
        }
    };
    let Some(index) = members.iter().position(|member| member.name.eq_ignore_ascii_case(name)) else {
        let error = Error::semantic(format!("cannot find field {name} in {}", value.ty));
        return Err(error.with_suggestion(name, members.iter().map(|member| member.name.as_str())));
    };
    let ty = if in_array { HiveType::array(members[index].ty.clone()) } else { members[index].ty.clone() };
    let (entry_point, name) = (EntryPoint::Field(name.into()), format!("field_{}", members[index].name));
    let args = vec![value];
    let compute = move |batch: &Batch| match batch.column(0)? {
        list if in_array => {
            ListOffsets::of(list.as_list()).with(get_struct_member(list.as_list::<i32>().values(), index)?)
        }
        structs => get_struct_member(&structs, index),
    };
    let identity = Identity::new(name, &args, ty, TimeZone::UTC);
    let binding = FunctionBinding::new(BindCall::new(entry_point, &args), &identity.signature, &args);
    Ok(Kernel::new(identity, Some(binding), false, Box::new(compute)).apply(args))
}

/// One field of a column of structs, NULL where the struct is.
pub fn get_struct_member(structs: &ArrayRef, index: usize) -> Result<ArrayRef> {
    let column = structs.as_struct().column(index);
    structs.nulls().map_or(Ok(column.clone()), |nulls| mask_rows(column, &BooleanArray::new(!nulls.inner(), None)))
}

fn create_ascending_comparator(left: &ArrayRef, right: &ArrayRef) -> Result<DynComparator> {
    Ok(make_comparator(left, right, SortOptions::default())?)
}

fn take_per_row(batch: &Batch, from: &ArrayRef, index: impl Fn(Row) -> Option<usize>) -> Result<ArrayRef> {
    let indices: UInt32Array = batch.iter_rows().map(|row| Some(index(row?)? as u32)).collect();
    if from.is_empty() { Ok(new_null_array(from.data_type(), batch.rows)) } else { Ok(take(from, &indices, None)?) }
}

fn bind_index(mut call: Call) -> Result<TypedExpr> {
    call.check_argument_count(2, 2)?;
    match call.ty(0).clone() {
        HiveType::Array(element) => {
            call.convert(1, &HiveType::Int).map_err(|_| Error::coded(10030, "Not proper type for index of ARRAY"))?;
            call.bind_kernel(*element, |batch| {
                take_per_row(batch, batch.elements(0), |row| row.list(0).nth(row.int(1).try_into().ok()?))
            })
        }
        HiveType::Map(key, value) => {
            call.convert(1, &key)
                .map_err(|_| Error::coded(10032, "MAP key type does not match index expression type"))?;
            call.bind_kernel(*value, |batch| {
                let entries = batch.elements(0).as_struct();
                let order = create_ascending_comparator(entries.column(0), batch.input(1).array)?;
                take_per_row(batch, entries.column(1), |row| {
                    row.list(0).find(|index| order(*index, row.argument_index(1)).is_eq())
                })
            })
        }
        other => Err(Error::coded(10033, format!("[] not valid on non-collection types: {other}"))),
    }
}

fn bind_size(call: Call) -> Result<TypedExpr> {
    if !matches!(call.ty(0), HiveType::Array(_) | HiveType::Map(..) | HiveType::Void) {
        return Err(call.wrong_type_error(0, "an array or a map"));
    }
    call.with_null_rows()
        .bind_numeric(HiveType::Int, |row| Some(row.if_not_null(0).map_or(-1, |row| row.list(0).len() as i32)))
}

fn bind_map_keys_or_values(call: Call, part: usize) -> Result<TypedExpr> {
    let HiveType::Map(key, value) = call.ty(0) else { return Err(call.wrong_type_error(0, "a map")) };
    let ty = HiveType::Array([key, value][part].clone());
    // Hive returns an empty array for a NULL map.
    call.with_null_rows().bind_kernel(ty, move |batch| {
        let mut indices = Vec::new();
        let shape = batch.build_list_offsets(|row| {
            indices.extend(row.if_not_null(0).into_iter().flat_map(|row| row.list(0)).map(|index| index as u32));
            Some(indices.len())
        })?;
        shape.with(take(batch.elements(0).as_struct().column(part), &UInt32Array::from(indices), None)?)
    })
}

fn bind_array_contains(mut call: Call) -> Result<TypedExpr> {
    let element = get_element_type(&call, 0)?;
    let ty = comparison_type(&element, call.ty(1)).ok_or_else(|| call.wrong_type_error(1, &element.to_string()))?;
    call.cast(1, &ty)?;
    call.cast(0, &HiveType::array(ty.clone()))?;
    call.with_null_rows().bind_kernel(HiveType::Boolean, move |batch| {
        let order = create_comparator(batch.elements(0), batch.input(1).array, &ty, false)?;
        let holds = |row: Row| row.list(0).any(|index| order(index, row.argument_index(1)).is_eq());
        batch.map_booleans(|row| Some(row.if_not_null(0).and(row.if_not_null(1)).is_some_and(holds)))
    })
}

fn bind_sort_array(call: Call) -> Result<TypedExpr> {
    let (ty, element) = (call.ty(0).clone(), get_element_type(&call, 0)?);
    call.bind_kernel(ty, move |batch| {
        sort_elements(batch, &[create_comparator(batch.elements(0), batch.elements(0), &element, false)?])
    })
}

fn bind_sort_array_by(mut call: Call) -> Result<TypedExpr> {
    let element = get_element_type(&call, 0)?;
    let mut names = (1..call.args.len())
        .map(|index| Ok(call.get_constant_str(index)?.trim().to_lowercase()))
        .collect::<Result<Vec<_>>>()?;
    let descending = names
        .pop_if(|last| call.args.len() > 2 && (last == "asc" || last == "desc"))
        .is_some_and(|order| order == "desc");
    let position = |name: &String| {
        let found = get_struct_fields(&element).iter().position(|field| field.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| call.wrong_arguments_error(format!("cannot find field {name} in {element}")))
    };
    let (keys, ty) = (names.iter().map(position).collect::<Result<Vec<_>>>()?, call.ty(0).clone());
    call.bind_kernel(ty, move |batch| {
        let order = |index: &usize| {
            let key = get_struct_member(batch.elements(0), *index)?;
            create_comparator(&key, &key, &get_struct_fields(&element)[*index].ty, descending)
        };
        sort_elements(batch, &keys.iter().map(order).collect::<Result<Vec<_>>>()?)
    })
}

fn sort_elements(batch: &Batch, orders: &[DynComparator]) -> Result<ArrayRef> {
    let compare = |a: &u32, b: &u32| {
        orders
            .iter()
            .fold(std::cmp::Ordering::Equal, |so_far, order| so_far.then_with(|| order(*a as usize, *b as usize)))
    };
    let mut indices = Vec::new();
    let shape = batch.build_list_offsets(|row| {
        let start = indices.len();
        indices.extend(row.list(0).map(|index| index as u32));
        indices[start..].sort_by(compare);
        Some(indices.len())
    })?;
    shape.with(take(batch.elements(0), &UInt32Array::from(indices), None)?)
}
