//! A number for each of the driver's symbols in the table.

use clmem_ledger::Api;
use clmem_runtime::process::ApiCall;

use super::table::cuda_calls;

macro_rules! call_ids {
    ($($($name:ident)|+ ($($arguments:tt)*) => $operation:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(non_camel_case_types, reason = "their names in C")]
        pub enum CallId { $($($name,)+)* }

        impl CallId {
            pub const ALL: &[CallId] = &[$($(CallId::$name,)+)*];
            const SYMBOLS: &[&str] = &[$($(stringify!($name),)+)*];
            const NAMES: &[&str] = &[$($(without_suffixes(stringify!($name)),)+)*];
        }
    };
}

cuda_calls!(call_ids);

const fn without_suffixes(symbol: &str) -> &str {
    let mut end = 0;
    while end < symbol.len() && symbol.as_bytes()[end] != b'_' {
        end += 1;
    }
    symbol.split_at(end).0
}

impl CallId {
    /// This allocates nothing.
    pub fn with_symbol(symbol: &[u8]) -> Option<CallId> {
        let candidates = if symbol.starts_with(b"cu") { CallId::ALL } else { &[] };
        candidates.iter().copied().find(|call| call.symbol().as_bytes() == symbol)
    }

    /// Such as `cuMemcpyHtoD_v2_ptds`.
    pub fn symbol(self) -> &'static str {
        CallId::SYMBOLS[self as usize]
    }

    /// The name that programs write, such as `cuMemcpyHtoD`.
    pub fn name(self) -> &'static str {
        CallId::NAMES[self as usize]
    }

    pub fn is_per_thread(self) -> bool {
        self.symbol().ends_with("_ptsz") || self.symbol().ends_with("_ptds")
    }
}

impl ApiCall for CallId {
    fn api(self) -> Api {
        Api::Cuda
    }

    fn number(self) -> u32 {
        self as u32
    }

    fn name(self) -> &'static str {
        CallId::name(self)
    }
}
