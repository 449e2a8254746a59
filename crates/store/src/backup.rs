//! The backup file, as `proto/taskraft/storage/v1/backup.proto` lays it out. It holds records, not RocksDB's files.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use taskraft_proto::storage::backup_records::Record;
use taskraft_proto::storage::{BackupHeader, BackupPart, BackupRecords, backup_part::Kind};

use crate::error::{AtPath, Result, StoreError};
use crate::known_format;
use crate::state::StateView;

const MAGIC: &[u8] = b"TASKRAFT BACKUP\n";
const PART_BYTES: usize = 512 << 10;

fn framed(kind: Kind) -> Vec<u8> {
    let part = BackupPart { kind: Some(kind) };
    [&(part.encoded_len() as u32).to_be_bytes()[..], &part.encode_to_vec()].concat()
}

pub(crate) fn write(
    state: &StateView<'_>,
    cluster_id: u64,
    mut send: impl FnMut(Vec<u8>) -> io::Result<()>,
) -> Result<()> {
    let index = state.applied_index()?;
    let globals = state.globals()?;
    let format = globals.format.max(1);
    let mut digest = blake3::Hasher::new();
    let mut emit = |bytes: Vec<u8>| {
        digest.update(&bytes);
        send(bytes).at(Path::new("the backup")).map(|()| digest.finalize())
    };
    emit([MAGIC, &framed(Kind::Header(BackupHeader { format, cluster_id, index, time: globals.now }))].concat())?;
    let (mut records, mut bytes) = (Vec::new(), 0);
    state.for_each_record(|table, key, value| {
        records.push(Record {
            table: table.to_owned(),
            key: Bytes::copy_from_slice(key),
            value: Bytes::copy_from_slice(value),
        });
        bytes += key.len() + value.len();
        if bytes >= PART_BYTES {
            emit(framed(Kind::Records(BackupRecords { records: std::mem::take(&mut records) })))?;
            bytes = 0;
        }
        Ok(())
    })?;
    let so_far = emit(framed(Kind::Records(BackupRecords { records })))?;
    emit(framed(Kind::Digest(so_far.as_bytes().to_vec().into()))).map(drop)
}

/// Visits the records. They can be trusted only once this has returned.
pub(crate) fn read(path: &Path, mut visit: impl FnMut(Record) -> Result<()>) -> Result<BackupHeader> {
    let bad = |why| StoreError::BadBackup { path: path.to_owned(), why };
    let mut file = BufReader::new(File::open(path).at(path)?);
    let mut take = |count: usize| {
        let mut bytes = Vec::new();
        file.by_ref().take(count as u64).read_to_end(&mut bytes).at(path).map(|_| Bytes::from(bytes))
    };
    if take(MAGIC.len())? != MAGIC {
        return Err(bad("it does not start as one"));
    }
    let (mut digest, mut header) = (blake3::Hasher::new(), None);
    digest.update(MAGIC);
    loop {
        let length: [u8; 4] = take(4)?[..].try_into().map_err(|_| bad("it is cut short"))?;
        let wanted = u32::from_be_bytes(length) as usize;
        let part = take(wanted.min(taskraft_proto::MAX_MESSAGE_BYTES))?;
        if part.len() < wanted {
            return Err(bad("it is cut short"));
        }
        let before = digest.finalize();
        digest.update(&length).update(&part);
        match (BackupPart::decode(part).ok().and_then(|part| part.kind), header) {
            (Some(Kind::Header(first)), None) if first.format > known_format() => {
                return Err(StoreError::NewerFormat { path: path.to_owned(), found: first.format });
            }
            (Some(Kind::Header(first)), None) => header = Some(first),
            (Some(Kind::Records(part)), Some(_)) => part.records.into_iter().try_for_each(&mut visit)?,
            (Some(Kind::Digest(stated)), Some(header)) if before == stated[..] && take(1)?.is_empty() => {
                return Ok(header);
            }
            _ => return Err(bad("its checksum does not match")),
        }
    }
}

/// Reads the whole file, and checks it against its checksum.
pub fn check(path: &Path) -> Result<BackupHeader> {
    read(path, |_| Ok(()))
}
