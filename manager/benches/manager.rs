//! The manager against plain OpenCL calls, as medians from one run. `CLMEM_DEVICE` picks the device.

use clmem_manager::opencl3::kernel::Kernel;
use clmem_manager::opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use clmem_manager::opencl3::program::Program;
use clmem_manager::raw::{self, Policy, Silent};
use clmem_manager::{Config, Manager, Purge, Session};
use std::error::Error;
use std::ffi::OsString;
use std::io::{Write, stdout};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Instant, SystemTime};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SOURCE: &str = "kernel void axpy(float a, global const float *x, global float *y) {
    size_t i = get_global_id(0);
    y[i] += a * x[i] + OFFSET;
}";
const OPTIONS: &str = "-DOFFSET=1";
const CHILD_OPTIONS: [&str; 2] = [OPTIONS, "-DOFFSET=2"];

fn main() -> Result<()> {
    let mut config = Config::from_env()?;
    if let [_, mode, folder] = &std::env::args().filter(|word| word != "--bench").collect::<Vec<_>>()[..] {
        config.cache_dir = Some(Path::new(folder).join("cache"));
        return first_kernels(config, mode, folder.as_ref());
    }
    // Some loaders truncate their variables in place, which would hide drivers from a child. So copy them first.
    let environment: Vec<_> = std::env::vars_os().collect();
    let folder = tempfile::tempdir()?;
    config.cache_dir = Some(folder.path().join("cache"));
    let manager = Manager::new(config.clone())?;
    let session = manager.context("")?;
    writeln!(stdout(), "{}, driver {}", session.device.name()?, session.device.driver_version()?)?;
    warm_calls(config)?;
    new_processes(&session, folder.path(), &environment)?;
    misses(manager, &session)?;
    pool(manager, &session)
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Microseconds for each call. Results are dropped after the clock stops.
fn time<T>(calls: usize, mut work: impl FnMut() -> Result<T>) -> Result<f64> {
    let mut results = Vec::with_capacity(calls);
    let start = Instant::now();
    for _ in 0..calls {
        results.push(work()?);
    }
    Ok(start.elapsed().as_secs_f64() * 1e6 / calls as f64)
}

/// Alternates the two, so that a busy machine slows both alike.
fn compare(rounds: usize, mut round: impl FnMut() -> Result<(f64, f64)>) -> Result<(f64, f64)> {
    let (plain, managed) = (0..rounds).map(|_| round()).collect::<Result<_>>()?;
    Ok((median(plain), median(managed)))
}

fn plain_kernel(session: &Session, options: &str) -> Result<(Kernel, Program)> {
    let program = Program::create_and_build_from_source(&session.context, SOURCE, options)?;
    Ok((Kernel::create(&program, "axpy")?, program))
}

/// Times cached contexts and kernels through the raw interface, which is what the C ABI calls.
fn warm_calls(config: Config) -> Result<()> {
    let table = raw::loader()?;
    // SAFETY: the table is the loader's.
    let policy = unsafe { Policy::new(table, table, config, &Silent, Box::leak(Box::default())) }?;
    let handles = policy.context("")?;
    let context = handles.context.pointer();
    let program = policy.program(context, SOURCE.as_bytes(), c"-DOFFSET=1")?;
    policy.flush()?;
    let samples = (0..101).map(|_| time(1000, || Ok(policy.context("")?)));
    let warm = median(samples.collect::<Result<_>>()?);
    writeln!(stdout(), "warm context: {warm:.3} us (target: under 1)")?;

    let create = table.clCreateKernel.ok_or("no clCreateKernel")?;
    // SAFETY: the program is alive and has this kernel.
    let create = || unsafe { create(program.pointer(), c"axpy".as_ptr(), std::ptr::null_mut()) };
    let (plain, managed) = compare(101, || {
        let plain = time(50, || Ok(Kernel::new(create())))?;
        Ok((plain, time(50, || Ok(policy.kernel(context, SOURCE.as_bytes(), c"-DOFFSET=1", c"axpy")?))?))
    })?;
    let added = managed - plain;
    writeln!(stdout(), "warm kernel: adds {added:.2} us to {plain:.2} us (target: under 5)")?;
    drop((program, handles));
    policy.shutdown()?;
    Ok(())
}

/// The child's part of `new_processes`: its first kernel, then one from another program.
fn first_kernels(config: Config, mode: &str, folder: &Path) -> Result<()> {
    let manager = Manager::new(config)?;
    let session = manager.context("")?;
    for options in CHILD_OPTIONS {
        let microseconds = match mode {
            "source" => time(1, || plain_kernel(&session, options))?,
            "binary" => {
                let binary = std::fs::read(folder.join(options))?;
                time(1, || {
                    let program = Program::create_and_build_from_binary(&session.context, &[&binary], options)?;
                    Ok((Kernel::create(&program, "axpy")?, program))
                })?
            }
            _ => time(1, || Ok(manager.kernel(&session.context, SOURCE, options, "axpy")?))?,
        };
        writeln!(stdout(), "{microseconds}")?;
    }
    Ok(())
}

/// A driver starts its compiler for a process's first program, even from a binary. The second shows the rest.
fn new_processes(session: &Session, folder: &Path, environment: &[(OsString, OsString)]) -> Result<()> {
    let child = |mode| -> Result<Vec<f64>> {
        let output = Command::new(std::env::current_exe()?)
            .arg(mode)
            .arg(folder)
            .envs(environment.iter().cloned())
            .stderr(Stdio::inherit())
            .output()?;
        String::from_utf8(output.stdout)?.lines().map(|line| Ok(line.parse()?)).collect()
    };
    for options in CHILD_OPTIONS {
        std::fs::write(folder.join(options), &plain_kernel(session, options)?.1.get_binaries()?[0])?;
    }
    child("managed")?;
    let rounds = (0..9).map(|_| Ok([child("source")?, child("managed")?, child("binary")?]));
    let rounds = rounds.collect::<Result<Vec<_>>>()?;
    for (at, which) in ["first", "second"].into_iter().enumerate() {
        let [source, hit, binary] = [0, 1, 2].map(|mode| median(rounds.iter().map(|round| round[mode][at]).collect()));
        writeln!(
            stdout(),
            "disk hit, {which} program of a new process: {:.1}x faster, {hit:.0} us against {source:.0} us; \
             the driver alone takes {binary:.0} us from a binary in memory",
            source / hit
        )?;
    }
    Ok(writeln!(stdout(), "  (against source with the driver's cache warm; target: 10x on PoCL, 5x on a GPU)")?)
}

fn misses(manager: Manager, session: &Session) -> Result<()> {
    let mut unique = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() % 1_000_000_000;
    for (cold, rounds) in [(true, 15), (false, 101)] {
        let mut options = || {
            unique += 1;
            if cold { format!("-DOFFSET={unique}.0f") } else { OPTIONS.into() }
        };
        let (plain, miss) = compare(rounds, || {
            // Both builds follow a purge, so that they start from the same conditions.
            manager.purge(Purge::KERNELS | Purge::DISK)?;
            let plain = time(1, || plain_kernel(session, &options()))?;
            manager.purge(Purge::KERNELS | Purge::DISK)?;
            Ok((plain, time(1, || Ok(manager.kernel(&session.context, SOURCE, &options(), "axpy")?))?))
        })?;
        let (state, later) = (if cold { "cold" } else { "warm" }, (miss / plain - 1.0) * 100.0);
        writeln!(stdout(), "miss, driver's cache {state}: {later:+.1}% on {plain:.0} us (target: at most 5%)")?;
    }
    Ok(())
}

fn pool(manager: Manager, session: &Session) -> Result<()> {
    let Session { context, queue, .. } = session;
    for (bytes, rounds, calls) in [(1 << 20, 31, 50), (256 << 20, 5, 2)] {
        let fill = |buffer: &mut Buffer<u32>| -> Result<()> {
            // SAFETY: the fill is in bounds.
            unsafe { queue.enqueue_fill_buffer(buffer, &[1], 0, bytes, &[]) }?;
            Ok(queue.finish()?)
        };
        let plain = || {
            // SAFETY: there is no host pointer.
            fill(&mut unsafe { Buffer::create(context, CL_MEM_READ_WRITE, bytes / 4, std::ptr::null_mut()) }?)
        };

        let pooled = || {
            let mut buffer = manager.acquire(context, bytes / 4)?;
            fill(&mut buffer)?;
            Ok(manager.recycle(buffer, &[])?)
        };
        let (plain, pooled) = compare(rounds, || {
            // A pooled buffer would keep the driver's own block of memory mapped.
            manager.purge(Purge::POOL)?;
            let plain = time(calls, plain)?;
            time(3, pooled)?;
            Ok((plain, time(calls, pooled)?))
        })?;
        writeln!(
            stdout(),
            "pool, {} MiB: {:.1}x faster, {pooled:.1} us against {plain:.1} us",
            bytes >> 20,
            plain / pooled
        )?;
    }
    Ok(writeln!(stdout(), "  (target: 4x, at 1 MiB on a GPU and at 256 MiB on PoCL)")?)
}
