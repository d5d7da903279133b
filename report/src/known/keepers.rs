//! The table of what frameworks keep for themselves, however few of their objects the program holds.

use memchr::memmem::Finder;

use crate::model::StackFrame;

#[derive(Debug, PartialEq)]
pub struct KnownKeeper {
    /// Parts of the name of a function, or after a `/` of the path of a module or a script, on the stack that makes the objects.
    marks: &'static [&'static str],
    /// It is so only for what a pool has lent.
    needs_a_loan: bool,
    /// This follows the site's name, and so tells it from the line's other objects.
    pub purpose: &'static str,
    pub fix: &'static str,
    /// If this is set, the objects are the program's own, and the framework only frees up to this many of them late.
    pub most_deferred: Option<u64>,
}

/// The first that fits counts.
const KEEPERS: &[KnownKeeper] = &[
    KnownKeeper {
        marks: &["at::cuda::getNewWorkspace", "at::cuda::getCurrentCUDABlasHandle", "at::cuda::getCUDABlasLtWorkspace"],
        needs_a_loan: true,
        purpose: ", for a cuBLAS workspace",
        fix: "PyTorch keeps a cuBLAS workspace for each stream and thread that has multiplied matrices; reuse a few \
              streams, or call torch._C._cuda_clearCublasWorkspaces()",
        most_deferred: None,
    },
    KnownKeeper {
        marks: &["at::cuda::getCurrentCUDABlas", "at::native::getCudnnHandle", "c10::cuda::getStreamFromPool"],
        needs_a_loan: false,
        purpose: "",
        fix: "PyTorch keeps a fixed set of streams, and handles for each thread that has used it; use fewer threads",
        most_deferred: None,
    },
    KnownKeeper {
        marks: &["at::native::detail::CuFFTConfig"],
        needs_a_loan: false,
        purpose: ", for an FFT plan",
        fix: "PyTorch keeps an FFT plan for each shape; use fewer shapes, or lower torch.backends.cuda.cufft_plan_cache.max_size",
        most_deferred: None,
    },
    KnownKeeper {
        marks: &["cudnn::backend::ExecutionPlan::finalize"],
        needs_a_loan: false,
        purpose: ", for a cuDNN plan",
        fix: "a cuDNN plan is kept for each shape of a convolution or of attention; pad the inputs to fewer shapes",
        most_deferred: None,
    },
    KnownKeeper {
        marks: &["xla::EventPool::AllocateEvent", "xla::LocalDeviceState::ThenExecuteCallback"],
        needs_a_loan: false,
        purpose: "",
        fix: "JAX keeps an event for each live array and each computation in flight; drop arrays, or wait with block_until_ready()",
        most_deferred: None,
    },
    KnownKeeper {
        marks: &["/cupy/cuda/cufft.", "_get_cufft_plan_nd"],
        needs_a_loan: false,
        purpose: ", for an FFT plan",
        fix: "CuPy keeps its latest FFT plans with their work areas; call cupy.fft.config.clear_plan_cache(), and drop any \
              plans that you keep",
        most_deferred: None,
    },
    KnownKeeper {
        marks: &["/numba/cuda/cudadrv/driver.py"],
        needs_a_loan: false,
        purpose: "",
        fix: "Numba defers up to 10 frees, so an array that you have dropped may be held until cuda.current_context().memory_manager.deallocations.clear()",
        most_deferred: Some(10),
    },
];

impl KnownKeeper {
    pub fn of(frames: &[StackFrame], is_loan: bool) -> Option<&'static KnownKeeper> {
        let has = |mark: &&str| {
            let finder = Finder::new(mark);
            let is_in = |text: &str| finder.find(text.as_bytes()).is_some();
            frames.iter().any(|it| {
                if mark.starts_with('/') { is_in(&it.module) || is_in(&it.file) } else { is_in(&it.function) }
            })
        };
        KEEPERS.iter().find(|keeper| (is_loan || !keeper.needs_a_loan) && keeper.marks.iter().any(has))
    }
}
