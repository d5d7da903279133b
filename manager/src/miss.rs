//! Why a program had to be built.

macro_rules! reasons {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// The reason for a build from source. `docs/cache.md` explains each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Miss { $($(#[$doc])* $variant,)* }

        impl Miss {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name that reports show.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub(crate) fn counter(self) -> &'static str {
                match self { $(Self::$variant => concat!("cache.misses.", $name),)* }
            }
        }
    };
}

reasons! {
    New = "new",
    NotStored = "not-stored",
    Options = "options-changed",
    Device = "device-changed",
    Driver = "driver-changed",
    Environment = "environment-changed",
    Headers = "header-changed",
    Damaged = "damaged",
    Format = "other-format",
    Rejected = "rejected-by-driver",
    Untrusted = "untrusted",
    Unreadable = "unreadable",
    DiskOff = "disk-off",
    MacroInclude = "macro-include",
    TimeMacro = "time-macro",
    UnknownOption = "unknown-option",
    UnreadableHeader = "unreadable-header",
}
