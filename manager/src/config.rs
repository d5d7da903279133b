//! The manager's settings.

use crate::{Error, Result};
use std::path::PathBuf;

/// Where the manager keeps things, and how much. Start from a constructor and change fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The folder of the disk cache, or `None` to keep programs in memory only.
    pub cache_dir: Option<PathBuf>,
    /// The most bytes on disk. Zero turns the disk cache off.
    pub cache_size: u64,
    /// The most built programs kept in memory for each context.
    pub programs_per_context: usize,
    /// The most bytes that wait in the pool, over all contexts.
    pub pool_size: u64,
    /// The selector that an empty one stands for.
    pub device: Option<String>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            cache_dir: clmem_os::files::user_cache_dir().map(|folder| folder.join("clmem")),
            cache_size: 1 << 30,
            programs_per_context: 256,
            pool_size: 1 << 30,
            device: None,
        }
    }
}

impl Config {
    /// The defaults, changed by `CLMEM_CACHE_DIR`, `CLMEM_CACHE_SIZE`, `CLMEM_POOL_SIZE` and
    /// `CLMEM_DEVICE`. An empty variable counts as unset.
    pub fn from_env() -> Result<Self> {
        let default = Self::default();
        Ok(Self {
            cache_dir: variable("CLMEM_CACHE_DIR").map(PathBuf::from).or(default.cache_dir),
            cache_size: size("CLMEM_CACHE_SIZE")?.unwrap_or(default.cache_size),
            pool_size: size("CLMEM_POOL_SIZE")?.unwrap_or(default.pool_size),
            device: variable("CLMEM_DEVICE").map(|text| text.to_string_lossy().into_owned()),
            ..default
        })
    }
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn size(name: &str) -> Result<Option<u64>> {
    let Some(value) = variable(name) else { return Ok(None) };
    let text = value.to_string_lossy();
    match parse_size::Config::new().with_binary().parse_size(text.trim()) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(_) => {
            Err(Error::Invalid(format!("{name} is \"{text}\", which is not a size; write it like 512M or 1.5 GiB")))
        }
    }
}
