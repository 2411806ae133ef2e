//! Hashes, checksums and AES.

use aes::cipher::consts::U16;
use aes::cipher::{Array, BlockCipherDecrypt, BlockCipherEncrypt, KeyInit};
use aes::{Aes128, Aes192, Aes256};
use arrow::buffer::Buffer;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use skep_types::hash::compute_bucket_hashes;
use skep_types::{HiveType, Result};

use super::string::convert_to_text_or_binary;
use crate::batch::append_bytes;
use crate::call::Call;
use crate::function::Function as F;
use crate::{TypedExpr, cast, null};

pub const FUNCTIONS: &[F] = &[
    F::scalar(
        "hash(value, ...)",
        "The classic hash, which older tables are bucketed by. NULL counts as 0.",
        "hash('hive') => 3202928",
        |call| bind_bucket_hash(call, 1),
    ),
    F::scalar(
        "murmur_hash(value, ...)",
        "The Murmur3 hash, which Hive 3 buckets by.",
        "murmur_hash(true) => 1",
        |call| bind_bucket_hash(call, 2),
    ),
    F::scalar("crc32(value)", "The CRC-32 of a string or binary value.", "crc32('ABC') => 2743272264", |mut call| {
        convert_to_text_or_binary(&mut call, 0)?;
        call.bind_numeric(HiveType::BigInt, |row| Some(i64::from(crc32fast::hash(row.bytes(0)))))
    }),
    F::scalar(
        "md5(value)",
        "The MD5 digest, in hexadecimal.",
        "md5('ABC') => 902fbdd2b1df0c4f70b4a5d23525e932",
        bind_digest::<md5::Md5>,
    ),
    F::scalar(
        "sha1(value)",
        "The SHA-1 digest.",
        "sha1('ABC') => 3c01bdbb26f358bab27f267924aa2c9a03fcfdb8",
        bind_digest::<sha1::Sha1>,
    )
    .alias("sha"),
    F::scalar(
        "sha2(value, int bits)",
        "The SHA-2 digest of 224, 256 (or 0), 384 or 512 bits; NULL for other lengths.",
        "substr(sha2('ABC', 256), 1, 16) => b5d4045c3f466fa9",
        |mut call| match call.get_constant_int(1) {
            Ok(224) => bind_digest::<Sha224>(call),
            Ok(0 | 256) => bind_digest::<Sha256>(call),
            Ok(384) => bind_digest::<Sha384>(call),
            Ok(512) => bind_digest::<Sha512>(call),
            _ => call.get_constant(1, &HiveType::Int).and_then(|_| cast(null(), &HiveType::String, call.cx)),
        },
    ),
    F::scalar(
        "aes_encrypt(value, key)",
        "Encrypts with AES in ECB mode and PKCS #5 padding. NULL unless the key has 16, 24 or 32 bytes.",
        "base64(aes_encrypt('ABC', '1234567890123456')) => y6Ss+zCYObpCbgfWfyNWTw==",
        |call| bind_aes(call, true),
    ),
    F::scalar(
        "aes_decrypt(value, key)",
        "Undoes aes_encrypt; NULL if the padding is wrong.",
        "string(aes_decrypt(unbase64('y6Ss+zCYObpCbgfWfyNWTw=='), '1234567890123456')) => ABC",
        |call| bind_aes(call, false),
    ),
];

fn bind_bucket_hash(mut call: Call, version: u8) -> Result<TypedExpr> {
    let types: Vec<_> = call.args.iter().map(|arg| arg.ty.clone()).collect();
    // The classic hash of a timestamp is that of its instant in the local zone.
    for index in (0..types.len()).filter(|index| version == 1 && types[*index] == HiveType::Timestamp) {
        call.cast(index, &HiveType::TimestampLocalTz)?;
    }
    call.bind_kernel(HiveType::Int, move |batch| {
        let columns: Vec<_> = batch.columns()?.into_iter().zip(types.iter().cloned()).collect();
        batch.build_primitive_array(Buffer::from_vec(compute_bucket_hashes(&columns, version)), None)
    })
}

pub fn bind_digest<D: Digest>(mut call: Call) -> Result<TypedExpr> {
    convert_to_text_or_binary(&mut call, 0)?;
    call.bind_bytes(HiveType::String, |row, out| {
        let (digest, start) = (D::digest(row.bytes(0)), out.len());
        out.resize(start + 2 * digest.len(), 0);
        hex::encode_to_slice(digest, &mut out[start..]).ok()
    })
}

fn bind_aes(mut call: Call, encrypts: bool) -> Result<TypedExpr> {
    convert_to_text_or_binary(&mut call, 0)?;
    convert_to_text_or_binary(&mut call, 1)?;
    call.bind_bytes(HiveType::Binary, move |row, out| {
        let run = match row.bytes(1).len() {
            16 => for_each_block::<Aes128>,
            24 => for_each_block::<Aes192>,
            _ => for_each_block::<Aes256>,
        };
        let (value, start) = (row.bytes(0), out.len());
        append_bytes(out, value);
        if encrypts {
            let padding = 16 - value.len() % 16;
            out.resize(out.len() + padding, padding as u8);
        }
        run(row.bytes(1), &mut out[start..], encrypts)?;
        if !encrypts && let Some(&padding) = out[start..].last() {
            let retained = out.len() - usize::from(Some(padding).filter(|padding| (1..=16).contains(padding))?);
            out.drain(retained..).all(|byte| byte == padding).then_some(())?;
        }
        Some(())
    })
}

fn for_each_block<C>(key: &[u8], bytes: &mut [u8], encrypts: bool) -> Option<()>
where
    C: KeyInit + BlockCipherEncrypt<BlockSize = U16> + BlockCipherDecrypt,
{
    let (cipher, (blocks, rest)) = (C::new_from_slice(key).ok()?, Array::slice_as_chunks_mut(bytes));
    rest.is_empty().then(|| if encrypts { cipher.encrypt_blocks(blocks) } else { cipher.decrypt_blocks(blocks) })
}
