//! The manager's settings, and how they follow from the table of settings that all of clmem shares.

use crate::{Error, Result};
use clmem_os::files::user_cache_dir;
use clmem_report::settings::{SETTINGS, Settings};
use smart_default::SmartDefault;
use std::ffi::OsString;
use std::path::PathBuf;

/// Where the manager keeps things, and how much. Start from a constructor and change fields.
#[derive(Clone, Debug, SmartDefault)]
#[non_exhaustive]
pub struct Config {
    /// The folder of the disk cache, or `None` to keep programs in memory only.
    #[default(user_cache_dir().map(|folder| folder.join("clmem")))]
    pub cache_dir: Option<PathBuf>,
    /// The most bytes on disk. Zero turns the disk cache off.
    #[default(1 << 30)]
    pub cache_size: u64,
    /// The most built programs kept in memory for each context.
    #[default(256)]
    pub programs_per_context: usize,
    /// The most bytes that wait in the pool, over all contexts.
    #[default(1 << 30)]
    pub pool_size: u64,
    /// The device selector to use when a caller passes an empty one.
    pub device: Option<String>,
}

impl Config {
    /// The defaults, changed by `CLMEM_CACHE_DIR`, `CLMEM_CACHE_SIZE`, `CLMEM_POOL_SIZE` and
    /// `CLMEM_DEVICE`. An empty variable counts as unset.
    pub fn from_env() -> Result<Self> {
        let mut settings = Settings::default();
        for setting in SETTINGS.iter().filter(|row| ["cache-dir", "cache-size", "pool-size"].contains(&row.name)) {
            let name = setting.variable();
            let Some(value) = variable(&name) else { continue };
            match setting.apply(&mut settings, &value) {
                Ok(()) => {}
                // The path is relative and the working folder is gone. Trouble with the disk never fails a call.
                Err(_) if setting.name == "cache-dir" => settings.cache_dir = Some(value.into()),
                Err(_) => {
                    let text = value.display();
                    let message = format!("{name} is \"{text}\", which is not a size; write it like 512M or 1.5 GiB");
                    return Err(Error::Invalid(message));
                }
            }
        }
        let device = variable("CLMEM_DEVICE").map(|text| text.to_string_lossy().into_owned());
        Ok(Self { device, ..Self::from_settings(&settings) })
    }

    /// For clmem's own layer: the defaults, changed by the cache's folder and size and by the pool's size.
    #[doc(hidden)]
    pub fn from_settings(settings: &Settings) -> Self {
        let default = Self::default();
        Self {
            cache_dir: settings.cache_dir.clone().or(default.cache_dir),
            cache_size: settings.cache_size.unwrap_or(default.cache_size),
            pool_size: settings.pool_size.unwrap_or(default.pool_size),
            ..default
        }
    }
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}
