// The driver calls this memory the host's, but reading it from the CPU is a segmentation fault.
#include <cstdio>
#include <cuda.h>

int main() {
    const size_t bytes = 2 << 20;
    void *target;
    CUdeviceptr source;
    CUmemGenericAllocationHandle memory;
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_HOST_NUMA;
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (cudaMalloc(&target, bytes) || cuMemCreate(&memory, bytes, &properties, 0) ||
        cuMemAddressReserve(&source, bytes, 0, 0, 0) || cuMemMap(source, bytes, 0, memory, 0) ||
        cuMemSetAccess(source, bytes, &access, 1) || cuMemcpyAsync((CUdeviceptr)target, source, bytes, 0))
        return 1;
    puts("copied");
    return cudaDeviceSynchronize();
}
