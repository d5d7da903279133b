//! The table of libraries. CONTRIBUTING.md says how to add one.

use crate::model::StackFrame;
use crate::pattern::matches_whole;

/// A library that clmem knows by name.
///
/// One that can own frames, by `namespaces`, `paths` or `package`, keeps the handles that it makes inside its own
/// objects. A row without those only gives advice on the Python package of its name.
#[derive(Debug, PartialEq)]
pub struct KnownLibrary {
    pub name: &'static str,
    pub namespaces: &'static [&'static str],
    /// Parts of the path of one of its headers, or of its module.
    pub paths: &'static [&'static str],
    /// The Python package whose frames are its own.
    pub package: Option<&'static str>,
    /// It only wraps handles one by one, so whatever keeps them is the user's doing.
    pub is_binding: bool,
    /// Parts of the paths of those of its files that do no more than that. Its other files keep caches of their own.
    pub binding_paths: &'static [&'static str],
    /// The JSON lists its innermost frames as `binding_frames`.
    pub has_binding_frames: bool,
    /// Its calls hand their event to the caller, who has to release it.
    pub returns_events: bool,
    /// The first that fits an object counts.
    pub caches: &'static [KnownCache],
    pub handles: &'static [KnownHandle],
    /// How it is called in the warning that it aborts if a context is left pushed.
    pub aborts_if_pushed: Option<&'static str>,
    /// How to have it take its buffers from a pool.
    pub pool_advice: Option<&'static str>,
    /// The call that frees what such a pool caches.
    pub pool_purge_call: Option<&'static str>,
    /// What to do if its objects may have come from a pool that clmem cannot see into.
    pub unseen_pool_advice: Option<&'static str>,
}

/// A cache in which some versions of a library keep objects for each context.
#[derive(Debug, PartialEq)]
pub struct KnownCache {
    pub name: &'static str,
    /// How the library's functions begin that fill it with buffers, events and the like. Without any, it is a cache of
    /// kernels and programs.
    pub filled_by: &'static [&'static str],
    /// How the mangled name of a function begins that only these versions put into the user's module.
    pub sign: Option<&'static str>,
    /// The call that empties it.
    pub purge_call: Option<&'static str>,
}

/// A handle or a plan: one thing to the user, which owns several of the driver's objects.
#[derive(Debug, PartialEq)]
pub struct KnownHandle {
    pub noun: &'static str,
    /// The library's functions that make those objects, in which `*` stands for anything. A stripped library has names
    /// only for its exports.
    made_by: &'static [&'static str],
    /// A function that gives one that exists more objects.
    pub extended_by: Option<&'static str>,
    pub destroy_call: &'static str,
    /// Those of `made_by` that may go the same way once for each dimension.
    repeating: &'static [&'static str],
}

const fn handle(noun: &'static str, made_by: &'static [&'static str], destroy_call: &'static str) -> KnownHandle {
    KnownHandle { noun, made_by, extended_by: None, destroy_call, repeating: &[] }
}

const CUFFT_PLANNERS: &[&str] =
    &["cufftPlan1d", "cufftPlan2d", "cufftPlan3d", "cufftPlanMany", "cufftMakePlan*", "cufftXtMakePlan*"];
/// `ncclCommInitRankFunc` does the work for the others, often on a thread of its own.
const NCCL_STARTERS: &[&str] = &["ncclCommInit*", "pncclCommInit*", "ncclCommSplit", "pncclCommSplit"];

const fn cache(name: &'static str, purge_call: &'static str) -> KnownCache {
    KnownCache { name, filled_by: &[], sign: None, purge_call: Some(purge_call) }
}

/// A purge is inline, and so is in no program that does not call it. These are functions of the caches themselves.
const VEXCL_FROM_1_3: Option<&str> = Some("_ZN3vex6detail12object_cacheI");
const VEXCL_FROM_0_8_3: Option<&str> = Some("_ZN3vex6detail12kernel_cacheD");
const VEXCL_REDUCTORS: &[&str] = &["vex::Reductor::", "vex::get_reductor"];
const VEXCL_CACHES: &[KnownCache] = &[
    KnownCache { sign: VEXCL_FROM_1_3, ..cache("kernel cache", "vex::purge_caches()") },
    KnownCache { sign: VEXCL_FROM_0_8_3, ..cache("kernel cache", "vex::purge_kernel_caches()") },
    KnownCache { name: "kernel cache", filled_by: &[], sign: None, purge_call: None },
    KnownCache {
        sign: VEXCL_FROM_1_3,
        filled_by: VEXCL_REDUCTORS,
        ..cache("cache of reductors", "vex::purge_caches()")
    },
    KnownCache { name: "cache of reductors", filled_by: VEXCL_REDUCTORS, sign: None, purge_call: None },
];

const fn library(
    name: &'static str,
    namespaces: &'static [&'static str],
    paths: &'static [&'static str],
) -> KnownLibrary {
    KnownLibrary {
        name,
        namespaces,
        paths,
        package: None,
        is_binding: false,
        binding_paths: &[],
        has_binding_frames: false,
        returns_events: false,
        caches: &[],
        handles: &[],
        aborts_if_pushed: None,
        pool_advice: None,
        pool_purge_call: None,
        unseen_pool_advice: None,
    }
}

const fn binding(
    name: &'static str,
    namespaces: &'static [&'static str],
    paths: &'static [&'static str],
) -> KnownLibrary {
    KnownLibrary { is_binding: true, has_binding_frames: true, ..library(name, namespaces, paths) }
}

/// Where the paths of two rows fit a frame, the later row counts.
pub const LIBRARIES: &[KnownLibrary] = &[
    KnownLibrary { caches: VEXCL_CACHES, ..library("VexCL", &["vex"], &["/vexcl/"]) },
    KnownLibrary {
        caches: &[cache("program cache", "CLBlastClearCache()")],
        returns_events: true,
        ..library("CLBlast", &["clblast"], &["/libclblast."])
    },
    KnownLibrary {
        caches: &[cache("kernel cache", "clfftTeardown()")],
        returns_events: true,
        handles: &[KnownHandle {
            extended_by: Some("clfftEnqueueTransform"),
            ..handle("clFFT plan", &["clfftBakePlan"], "clfftDestroyPlan")
        }],
        ..library("clFFT", &[], &["/libclFFT."])
    },
    KnownLibrary {
        handles: &[
            handle("cuBLAS handle", &["cublasCreate_v2"], "cublasDestroy"),
            handle("cuBLASLt handle", &["cublasLtCreate"], "cublasLtDestroy"),
        ],
        ..library("cuBLAS", &[], &["/libcublas.", "/libcublasLt."])
    },
    KnownLibrary {
        handles: &[KnownHandle {
            repeating: &["*2d", "*3d", "*Many*"],
            ..handle("cuFFT plan", CUFFT_PLANNERS, "cufftDestroy")
        }],
        ..library("cuFFT", &[], &["/libcufft."])
    },
    KnownLibrary {
        handles: &[
            handle("cuSOLVER handle", &["cusolverDnCreate"], "cusolverDnDestroy"),
            handle("cuSOLVER handle", &["cusolverSpCreate"], "cusolverSpDestroy"),
            handle("cuSOLVER handle", &["cusolverRfCreate"], "cusolverRfDestroy"),
        ],
        ..library("cuSOLVER", &[], &["/libcusolver."])
    },
    KnownLibrary {
        handles: &[handle("cuSPARSE handle", &["cusparseCreate"], "cusparseDestroy")],
        ..library("cuSPARSE", &[], &["/libcusparse."])
    },
    KnownLibrary {
        handles: &[handle("cuDNN handle", &["cudnnCreate"], "cudnnDestroy")],
        ..library("cuDNN", &[], &["/libcudnn.", "/libcudnn_"])
    },
    KnownLibrary {
        handles: &[handle("NCCL communicator", NCCL_STARTERS, "ncclCommDestroy")],
        ..library("NCCL", &[], &["/libnccl."])
    },
    KnownLibrary { has_binding_frames: true, ..library("Boost.Compute", &["boost::compute"], &["/boost/compute/"]) },
    library("ViennaCL", &["viennacl"], &["/viennacl/"]),
    library("AMGCL", &["amgcl"], &["/amgcl/"]),
    library("Bandicoot", &["coot"], &["/bandicoot_bits/"]),
    library("Stan", &["stan::math"], &["/stan/math/"]),
    library("ArrayFire", &["af"], &["/libaf.", "/libafopencl."]),
    library("OpenCV", &["cv"], &["/libopencv_", "/cv2."]),
    library("FFmpeg", &[], &["/libavutil.", "/libavfilter."]),
    library("Thrust", &["thrust", "cub"], &["/thrust/"]),
    library("torch", &["torch", "c10"], &["/libtorch", "/libc10"]),
    library("RMM", &["rmm"], &["/librmm."]),
    KnownLibrary {
        package: Some("pyopencl"),
        binding_paths: &["/pyopencl/_cl.", "/pyopencl/__init__.py", "/pyopencl/_monkeypatch.py"],
        caches: &[cache("kernel cache", "pyopencl.tools.clear_first_arg_caches()")],
        pool_advice: Some("give pyopencl an allocator, a pyopencl.tools.MemoryPool"),
        pool_purge_call: Some("free_held"),
        unseen_pool_advice: Some("if the array came from a MemoryPool, wrap that in clmem.TrackedPool"),
        ..library("pyopencl", &["pyopencl"], &["/pyopencl/_cl."])
    },
    KnownLibrary { aborts_if_pushed: Some("PyCUDA"), ..library("pycuda", &[], &[]) },
    binding("opencl.hpp", &["cl"], &["/opencl.hpp", "/cl2.hpp", "/cl.hpp"]),
    binding("opencl3", &["cl3", "opencl3"], &[]),
    binding("ocl", &["ocl_core"], &[]),
];

impl KnownCache {
    pub fn signs() -> impl Iterator<Item = &'static str> {
        LIBRARIES.iter().flat_map(|library| library.caches).filter_map(|cache| cache.sign)
    }
}

impl KnownHandle {
    pub fn may_repeat_in(&self, function: &str) -> bool {
        self.repeating.iter().any(|pattern| matches_whole(pattern, function))
    }

    /// What this function makes, and the library that has it.
    pub fn made_by(function: &str) -> Option<(&'static KnownLibrary, &'static KnownHandle)> {
        let mut all = LIBRARIES.iter().flat_map(|library| library.handles.iter().map(move |handle| (library, handle)));
        all.find(|(_, handle)| {
            handle.made_by.iter().chain(&handle.extended_by).any(|pattern| matches_whole(pattern, function))
        })
    }
}

impl KnownLibrary {
    /// Whether this frame of the library's does no more than wrap a handle.
    pub fn only_wraps(&self, frame: &StackFrame) -> bool {
        self.is_binding
            || self.binding_paths.iter().any(|part| frame.module.contains(part) || frame.file.ends_with(part))
    }

    pub fn named(name: &str) -> Option<&'static KnownLibrary> {
        LIBRARIES.iter().find(|library| library.name == name)
    }

    pub fn of_package(package: &str) -> Option<&'static KnownLibrary> {
        LIBRARIES.iter().find(|library| library.package == Some(package))
    }
}
