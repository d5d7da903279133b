//! `clmem cache`

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clmem_manager::{CacheStats, Config, DiskCache, EntryInfo};
use clmem_report::sums::SaturatingSum;
use clmem_report::words::{bytes, counted, printable, printable_lines, seconds};

use crate::output::{self, CommandResult};

#[derive(clap::Args)]
pub struct CacheOptions {
    #[command(subcommand)]
    action: CacheAction,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    json: bool,
    /// The cache's folder (default: CLMEM_CACHE_DIR, else clmem under the XDG cache folder)
    #[arg(long, global = true, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum CacheAction {
    /// Show entries, bytes, hits, misses by reason and time saved
    Stats,
    /// Check and show each entry, the most recently used first
    List,
    /// Delete clmem's entries and counts, and nothing else
    Purge,
}

pub fn run(options: &CacheOptions) -> CommandResult {
    let mut config = Config::from_env().map_err(|error| printable(&error.to_string()))?;
    config.cache_dir = options.cache_dir.clone().or(config.cache_dir);
    let cache = DiskCache::new(&config).ok_or("there is no home folder for the cache; set CLMEM_CACHE_DIR")?;
    let folder = cache.folder().display();
    match options.action {
        CacheAction::Stats => show(options, &cache.stats(), stats_lines),
        CacheAction::List => show(options, &cache.list(), |entries| match &entries[..] {
            [] => vec![format!("no entries in {folder}")],
            entries => entries.iter().map(entry_line).collect(),
        }),
        CacheAction::Purge => {
            let removed = cache.purge();
            let programs = counted(removed.entries, "program");
            let shown = show(options, &removed, |_| {
                vec![format!("deleted {programs} ({}) from {folder}", bytes(removed.bytes))]
            });
            match removed.failed {
                0 => shown,
                failed => Err(format!("{} in {folder} could not be deleted", counted(failed, "file"))),
            }
        }
    }
}

fn show<T: serde::Serialize>(
    options: &CacheOptions,
    value: &T,
    lines: impl FnOnce(&T) -> Vec<String>,
) -> CommandResult {
    output::print(&match options.json {
        true => serde_json::to_string_pretty(value).map_err(|error| error.to_string())? + "\n",
        false => printable_lines(&lines(value)),
    })
}

fn stats_lines(stats: &CacheStats) -> Vec<String> {
    let mut lines = vec![format!("folder      {}", stats.folder)];
    let problem = match stats.problem.as_str() {
        "" => None,
        "untrusted" => {
            Some("it is another user's, or others can write it; run chmod go-w on it, or set CLMEM_CACHE_DIR")
        }
        "disk-off" => Some("CLMEM_CACHE_SIZE is 0"),
        _ => Some("it is not a folder that can be read"),
    };
    lines.extend(problem.map(|why| format!("  not used: {why}")));
    lines.extend([
        format!("entries     {}", stats.entries),
        format!("size        {} of {}", bytes(stats.bytes), bytes(stats.limit_bytes)),
        format!("hits        {} from memory, {} from disk", stats.memory_hits, stats.disk_hits),
        format!("misses      {}", stats.misses.values().copied().saturating_sum()),
    ]);
    lines.extend(stats.misses.iter().map(|(reason, count)| format!("  {count} {reason}")));
    lines.push(format!("time saved  up to {}", seconds(stats.seconds_saved)));
    lines
}

fn entry_line(entry: &EntryInfo) -> String {
    let what = match entry.problem.as_str() {
        "" => format!("{} on {}  {}", entry.kernels.join(", "), entry.device, entry.options),
        problem => format!("{problem}: {}", entry.path),
    };
    format!("{:>9}  {:>10}  {}", bytes(entry.bytes), age(entry.last_used), what.trim_end())
}

fn age(unix_seconds: u64) -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO).as_secs();
    match now.saturating_sub(unix_seconds) {
        age @ ..120 => format!("{age} s ago"),
        age @ ..7200 => format!("{} min ago", age / 60),
        age @ ..172_800 => format!("{} h ago", age / 3600),
        age => format!("{} d ago", age / 86_400),
    }
}
