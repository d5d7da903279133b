//! Why the cache or `--reuse` could not help, in words. The JSON has only each reason's name.

const REASONS: &[(&str, &str)] = &[
    // Misses of the program cache.
    ("not-stored", "PoCL is slow to give a binary, so a program is stored only once it has been built again"),
    ("options-changed", "the most similar entry has other build options"),
    ("device-changed", "the most similar entry is for another device"),
    ("driver-changed", "the most similar entry is for another version of the driver"),
    ("environment-changed", "the most similar entry was built with other variables for the compiler"),
    ("header-changed", "a header has changed"),
    ("damaged", "the entry was damaged, and never reached the driver"),
    ("unreadable", "the entry could not be read"),
    ("other-format", "another version of clmem wrote the entry"),
    ("rejected-by-driver", "the driver refused the stored binary"),
    ("untrusted", "the cache belongs to another user, or others can write to it; run chmod go-w on its folder"),
    ("disk-off", "the cache's size is 0, or there is no home folder"),
    ("macro-include", "a macro names a header, as in #include CONFIG_FILE, so clmem cannot tell when that changes"),
    ("time-macro", "the source mentions __TIME__, __DATE__ or __TIMESTAMP__"),
    ("unknown-option", "a build option might read a file, as -include does"),
    ("unreadable-header", "a header cannot be read, or there are more than 2,048 or 64 MiB of them"),
    // Contexts.
    ("graphics-sharing", "it shares objects with a graphics API"),
    ("unknown-property", "it has a property that clmem does not know"),
    ("sub-device", "it is for a sub-device"),
    ("device-queue", "the process has made a queue on the device"),
    ("late-start", "OpenCL was in use before clmem attached; attach earlier"),
    ("too-many", "a million handles of shared contexts are alive"),
    ("refused", "clmem could not create the context, but the driver could"),
    ("no-manager", "clmem could not start its manager"),
    // Builds.
    ("build-failed", "the source did not compile"),
    ("kernels-refused", "the driver would not create its kernels"),
    ("rebuild", "the program had been built already"),
    ("compile-and-link", "it was compiled and linked in separate steps"),
    ("no-source", "it has neither source nor IL"),
    ("some-devices", "it is not for all of the program's devices, in their order"),
    ("program-variables", "it has program-scope variables, or the device would not report them"),
    ("specialization-constant", "it is IL, and the process has set such a constant"),
    ("error-callback", "its context has an error callback from before reuse was switched on"),
    ("headers-without-options", "the source has an #include, and the options are a null pointer; pass \"\" instead"),
    // Buffers.
    ("busy", "commands may still have been using the pool's buffer"),
    ("host-pointer", "it uses a host pointer"),
    ("copied", "it has initial contents that clmem cannot write"),
    ("several-devices", "its context has several devices"),
    ("old-driver", "the platform is older than OpenCL 1.2, or is rusticl before Mesa 24, whose clFinish may not wait"),
    ("unknown-context", "clmem did not see its context being made"),
    (
        "unseen-commands",
        "pooling has ended, because clmem cannot tell what uses a buffer after a command buffer, an unknown clEnqueue or \
         clSet function, a copy between contexts, a change of a queue's order, or a user event that was set to an error",
    ),
    ("view", "it had a sub-buffer or an image"),
    ("destructor-callback", "it had such a callback"),
    ("mapped", "it was still mapped"),
    ("user-event", "a user event was unset, so clmem could not learn when its commands ended"),
    ("queue-released", "a busy queue was released, so clmem could not learn when its commands ended"),
    ("context-released", "its context was released"),
    ("too-large", "it is larger than the pool"),
];

/// What a request was for. Two reasons mean something else for each.
#[derive(Clone, Copy)]
pub enum Request {
    Context,
    Build,
    Buffer,
}

pub fn reason_in_words(request: Request, reason: &str) -> Option<&'static str> {
    Some(match (reason, request) {
        ("new", Request::Buffer) => "the pool had no equal buffer",
        ("new", _) => "the source was never built, or its entry was evicted or purged",
        ("extension", Request::Context) => "the process has looked up a driver's function that clmem does not know",
        ("extension", Request::Build) => "the process has looked up an extension's function that needs a built program",
        ("extension", Request::Buffer) => "it has properties, or flags that clmem does not know",
        _ => REASONS.iter().find(|(name, _)| *name == reason)?.1,
    })
}
