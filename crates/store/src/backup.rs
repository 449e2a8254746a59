//! The backup file, whose layout is in `proto/taskraft/storage/v1/backup.proto`.
//!
//! It holds the state's records and not RocksDB's files, so it does not depend on RocksDB's version. After a first line
//! come parts, each after its length: a header, any number of records, and a digest of everything before it.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use taskraft_proto::storage::backup_records::Record;
use taskraft_proto::storage::{BackupHeader, BackupPart, BackupRecords, backup_part::Kind};

use crate::error::{AtPath, Result, StoreError};
use crate::format::known_format;
use crate::state::StateView;

const MAGIC: &[u8] = b"TASKRAFT BACKUP\n";
/// A part is ended once its records have reached this size.
const PART_BYTES: usize = 512 << 10;

/// Reads the whole file, and checks it against its checksum.
pub fn check(path: &Path) -> Result<BackupHeader> {
    read(path, |_| Ok(()))
}

/// Passes `send` the bytes of a backup of `state`, a part at a time.
pub(crate) fn write(state: &StateView<'_>, cluster_id: u64, send: impl FnMut(Vec<u8>) -> io::Result<()>) -> Result<()> {
    let index = state.applied_index()?;
    let globals = state.globals()?;
    let state_format = if globals.format > 1 { globals.format } else { 0 };
    let header = BackupHeader { format: 1, state_format, cluster_id, index, time: globals.now };
    let mut writer = HashingWriter { hasher: blake3::Hasher::new(), send };
    writer.write([MAGIC, &frame(Kind::Header(header))].concat())?;

    let mut records = Vec::new();
    let mut bytes = 0;
    state.for_each_record(|table, key, value| {
        records.push(Record {
            table: table.to_owned(),
            key: Bytes::copy_from_slice(key),
            value: Bytes::copy_from_slice(value),
        });
        bytes += key.len() + value.len();
        if bytes >= PART_BYTES {
            writer.write(frame(Kind::Records(BackupRecords { records: std::mem::take(&mut records) })))?;
            bytes = 0;
        }
        Ok(())
    })?;
    writer.write(frame(Kind::Records(BackupRecords { records })))?;

    let digest = writer.hasher.finalize();
    writer.write(frame(Kind::Digest(digest.as_bytes().to_vec().into())))
}

/// Encodes a part, after its length.
fn frame(kind: Kind) -> Vec<u8> {
    let part = BackupPart { kind: Some(kind) };
    [&(part.encoded_len() as u32).to_be_bytes()[..], &part.encode_to_vec()].concat()
}

struct HashingWriter<F> {
    hasher: blake3::Hasher,
    send: F,
}

impl<F: FnMut(Vec<u8>) -> io::Result<()>> HashingWriter<F> {
    fn write(&mut self, bytes: Vec<u8>) -> Result<()> {
        self.hasher.update(&bytes);
        (self.send)(bytes).at(Path::new("the backup"))
    }
}

/// Visits the records. The checksum comes last, so they can be trusted only once this has returned `Ok`.
pub(crate) fn read(path: &Path, mut visit: impl FnMut(Record) -> Result<()>) -> Result<BackupHeader> {
    let mut reader =
        HashingReader { path, file: BufReader::new(File::open(path).at(path)?), hasher: blake3::Hasher::new() };
    if reader.read_up_to(MAGIC.len())? != MAGIC {
        return Err(reader.bad_backup("it does not start as one"));
    }
    let Some(Kind::Header(mut header)) = reader.read_part()? else { return Err(reader.bad_checksum()) };
    header.format = header.format.max(header.state_format);
    if header.format > known_format() {
        return Err(StoreError::NewerFormat { path: path.to_owned(), found: header.format });
    }
    loop {
        let digest_so_far = reader.hasher.finalize();
        match reader.read_part()? {
            Some(Kind::Records(part)) => part.records.into_iter().try_for_each(&mut visit)?,
            Some(Kind::Digest(stated)) if digest_so_far == stated[..] => {
                let is_at_end = reader.read_up_to(1)?.is_empty();
                return if is_at_end { Ok(header) } else { Err(reader.bad_checksum()) };
            }
            _ => return Err(reader.bad_checksum()),
        }
    }
}

struct HashingReader<'a> {
    path: &'a Path,
    file: BufReader<File>,
    hasher: blake3::Hasher,
}

impl HashingReader<'_> {
    /// Returns `None` for a part that cannot be decoded.
    fn read_part(&mut self) -> Result<Option<Kind>> {
        let Ok(length) = <[u8; 4]>::try_from(&self.read_up_to(4)?[..]) else {
            return Err(self.bad_backup("it is cut short"));
        };
        let length = u32::from_be_bytes(length) as usize;
        // A damaged length must not make this read gigabytes into memory.
        let part = self.read_up_to(length.min(taskraft_proto::MAX_MESSAGE_BYTES))?;
        if part.len() < length {
            return Err(self.bad_backup("it is cut short"));
        }
        Ok(BackupPart::decode(part).ok().and_then(|part| part.kind))
    }

    /// Returns fewer bytes only at the end of the file.
    fn read_up_to(&mut self, count: usize) -> Result<Bytes> {
        let mut bytes = Vec::new();
        self.file.by_ref().take(count as u64).read_to_end(&mut bytes).at(self.path)?;
        self.hasher.update(&bytes);
        Ok(bytes.into())
    }

    fn bad_checksum(&self) -> StoreError {
        self.bad_backup("its checksum does not match")
    }

    fn bad_backup(&self, why: &'static str) -> StoreError {
        StoreError::BadBackup { path: self.path.to_owned(), why }
    }
}

#[cfg(test)]
mod tests {
    use tempfile::{NamedTempFile, TempDir};

    use super::*;
    use crate::data_dir::DataDir;

    /// A backup of three records, which need more than one part.
    fn backup_bytes() -> Vec<u8> {
        let root = TempDir::new().unwrap();
        let dir = DataDir::open(root.path()).unwrap();
        let db = crate::state::StateDb::open(&dir.state_path(1), &dir).unwrap();
        for key in [b"a", b"b", b"c"] {
            db.import("payloads", key, &vec![7; PART_BYTES / 2]).unwrap();
        }
        let mut bytes = Vec::new();
        write(&db.view(), 42, |part| {
            bytes.extend(part);
            Ok(())
        })
        .unwrap();
        bytes
    }

    fn file_with(bytes: &[u8]) -> NamedTempFile {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(file.path(), bytes).unwrap();
        file
    }

    fn why_refused(bytes: &[u8]) -> &'static str {
        match check(file_with(bytes).path()) {
            Err(StoreError::BadBackup { why, .. }) => why,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_backup_gives_back_its_header_and_its_records_in_order() {
        let mut keys = Vec::new();
        let header = read(file_with(&backup_bytes()).path(), |record| {
            keys.push(record.key);
            Ok(())
        });
        assert_eq!(header.unwrap(), BackupHeader { format: 1, cluster_id: 42, ..BackupHeader::default() });
        assert_eq!(keys, ["a", "b", "c"]);
    }

    #[test]
    fn a_backup_that_is_cut_changed_or_extended_is_refused() {
        let whole = backup_bytes();
        assert_eq!(why_refused(&whole[1..]), "it does not start as one");
        assert_eq!(why_refused(&whole[..MAGIC.len()]), "it is cut short");
        assert_eq!(why_refused(&whole[..whole.len() - 1]), "it is cut short");
        assert_eq!(why_refused(&[&whole[..], b"\n"].concat()), "its checksum does not match");

        let mut changed = whole;
        changed[1000] ^= 1;
        assert_eq!(why_refused(&changed), "its checksum does not match");
    }

    #[test]
    fn a_backup_of_a_newer_format_is_refused_at_its_header() {
        let header = frame(Kind::Header(BackupHeader { format: 1, state_format: 99, ..BackupHeader::default() }));
        let file = file_with(&[MAGIC, &header].concat());
        assert!(matches!(check(file.path()), Err(StoreError::NewerFormat { found: 99, .. })));
    }
}
