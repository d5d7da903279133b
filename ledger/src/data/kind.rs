//! The kinds of object that the ledger follows.

use serde::{Deserialize, Serialize};

macro_rules! kinds {
    ($($variant:ident $key:ident $noun:literal,)*) => {
        /// What an object is. A sub-buffer is a `Buffer`, and so is CUDA's linear memory. A USM allocation is `Svm`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Kind { $($variant,)* }

        /// A number for each kind.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct Counts { $(pub $key: u64,)* }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$variant,)*];

            /// The name in JSON and in object names.
            pub fn key(self) -> &'static str {
                match self { $(Kind::$variant => stringify!($key),)* }
            }

            /// The name in a sentence.
            pub fn noun(self) -> &'static str {
                match self { $(Kind::$variant => $noun,)* }
            }
        }

        impl std::ops::Index<Kind> for Counts {
            type Output = u64;
            fn index(&self, kind: Kind) -> &u64 {
                match kind { $(Kind::$variant => &self.$key,)* }
            }
        }

        impl std::ops::IndexMut<Kind> for Counts {
            fn index_mut(&mut self, kind: Kind) -> &mut u64 {
                match kind { $(Kind::$variant => &mut self.$key,)* }
            }
        }
    };
}

kinds! {
    Context context "context",
    Queue queue "queue",
    Buffer buffer "buffer",
    Image image "image",
    Svm svm "SVM allocation",
    Program program "program",
    Kernel kernel "kernel",
    Event event "event",
    Sampler sampler "sampler",
    Pipe pipe "pipe",
    SubDevice sub_device "sub-device",
    CommandBuffer command_buffer "command buffer",
    Array array "array",
    Stream stream "stream",
    Module module "module",
    Graph graph "graph",
}

impl Kind {
    #[inline]
    pub fn from_code(code: u8) -> Option<Kind> {
        Kind::ALL.get(usize::from(code)).copied()
    }

    pub fn from_key(key: &str) -> Option<Kind> {
        Kind::ALL.iter().copied().find(|kind| kind.key() == key)
    }

    /// The kind that stands for this one's handle type: every `cl_mem` is a `Buffer`.
    #[inline]
    pub fn handle_type(self) -> Kind {
        match self {
            Kind::Image | Kind::Pipe => Kind::Buffer,
            other => other,
        }
    }

    /// Whether programs make this kind so often that reading the precise clock each time would slow them down.
    #[inline]
    pub fn is_frequent(self) -> bool {
        matches!(self, Kind::Buffer | Kind::Event | Kind::Svm)
    }

    /// An object's stable name, such as `buffer#12`.
    pub fn name(self, serial: u64) -> String {
        format!("{}#{serial}", self.key())
    }
}

impl Counts {
    pub fn sum(&self) -> u64 {
        Kind::ALL.iter().fold(0, |sum, &kind| sum.saturating_add(self[kind]))
    }
}
