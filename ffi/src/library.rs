//! What makes this a library that can live in any host: its allocator, its constructor and destructor, and `dlsym`.

use clmem_layer::attach;
use clmem_os::heap::Heap;

#[global_allocator]
static HEAP: Heap = Heap;

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = attach::on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = attach::on_exit;

clmem_os::export_dlsym!(attach::Dlsym);
