//! Every intercepted call, declared once: its signature and its hook.
//!
//! `core` calls have a slot in the ICD dispatch table. `extensions` are reached through address look-ups.

/// Hands the table to the macro `$consumer`. Types are those of `abi`, and hooks those of `hooks`.
#[macro_export]
macro_rules! opencl_calls {
    ($consumer:ident) => {
        $consumer! {
            core {
                // Platforms and devices
                clGetPlatformIDs(num_entries: u32, platforms: Pointer, num_platforms: Pointer) -> Status
                    => FirstContact;
                clGetPlatformInfo(platform: Pointer, param_name: u32, param_value_size: usize, param_value: Pointer,
                    param_value_size_ret: Pointer) -> Status => Pass;
                clGetDeviceIDs(platform: Pointer, device_type: u64, num_entries: u32, devices: Pointer,
                    num_devices: Pointer) -> Status => Pass;
                clGetDeviceInfo(device: Device, param_name: u32, param_value_size: usize, param_value: Pointer,
                    param_value_size_ret: Pointer) -> Status => Pass;
                clCreateSubDevices(device: Device, properties: Pointer, num_devices: u32, out_devices: Out<Device>,
                    num_devices_ret: CountOut) -> Status
                    => CreateSubDevices(device, num_devices, out_devices, num_devices_ret);
                clCreateSubDevicesEXT(device: Device, properties: Pointer, num_devices: u32, out_devices: Out<Device>,
                    num_devices_ret: CountOut) -> Status
                    => CreateSubDevices(device, num_devices, out_devices, num_devices_ret);
                clRetainDevice(device: Device) -> Status => Retain(device);
                clRetainDeviceEXT(device: Device) -> Status => Retain(device);
                clReleaseDevice(device: Device) -> Status => Release::of(device);
                clReleaseDeviceEXT(device: Device) -> Status => Release::of(device);
                clGetDeviceAndHostTimer(device: Device, device_timestamp: Pointer, host_timestamp: Pointer) -> Status
                    => Pass;
                clGetHostTimer(device: Device, host_timestamp: Pointer) -> Status => Pass;
                clGetExtensionFunctionAddress(function_name: Text) -> Pointer => LookUp(function_name);
                clGetExtensionFunctionAddressForPlatform(platform: Pointer, function_name: Text) -> Pointer
                    => LookUp(function_name);
                clUnloadCompiler() -> Status => Pass;
                clUnloadPlatformCompiler(platform: Pointer) -> Status => Pass;

                // Contexts
                clCreateContext(properties: Pointer, num_devices: u32, devices: List<Device>, callback: Pointer,
                    user_data: Pointer, errcode_ret: StatusOut) -> Context
                    => CreateContext::on(properties, num_devices, devices);
                clCreateContextFromType(properties: Pointer, device_type: u64, callback: Pointer, user_data: Pointer,
                    errcode_ret: StatusOut) -> Context => CreateContext::on(properties, 0, List(std::ptr::null()));
                clRetainContext(context: Context) -> Status => Retain(context);
                clReleaseContext(context: Context) -> Status => Release::of(context);
                clGetContextInfo(context: Context, param_name: u32, param_value_size: usize, param_value: Pointer,
                    param_value_size_ret: Pointer) -> Status => Pass;
                clSetContextDestructorCallback(context: Context, callback: Pointer, user_data: Pointer) -> Status
                    => Pass;

                // Queues
                clCreateCommandQueue(context: Context, device: Device, properties: u64, errcode_ret: StatusOut) -> Queue
                    => CreateQueue::with_flags(context, properties);
                clCreateCommandQueueWithProperties(context: Context, device: Device, properties: Pointer,
                    errcode_ret: StatusOut) -> Queue => CreateQueue::with_properties(context, properties);
                clRetainCommandQueue(queue: Queue) -> Status => Retain(queue);
                clReleaseCommandQueue(queue: Queue) -> Status => Release::of(queue);
                clGetCommandQueueInfo(queue: Queue, param_name: u32, param_value_size: usize, param_value: Pointer,
                    param_value_size_ret: Pointer) -> Status => Pass;
                clSetCommandQueueProperty(queue: Queue, properties: u64, enable: u32, old_properties: Pointer) -> Status
                    => Pass;
                clSetDefaultDeviceCommandQueue(context: Context, device: Device, queue: Queue) -> Status
                    => MayReturn(queue);
                clFlush(queue: Queue) -> Status => MayFail;
                clFinish(queue: Queue) -> Status => MayFail;

                // Memory
                clCreateBuffer(context: Context, flags: u64, size: usize, host_ptr: Pointer,
                    errcode_ret: StatusOut) -> Mem => Allocate::buffer(context, flags, size);
                clCreateBufferWithProperties(context: Context, properties: Pointer, flags: u64, size: usize,
                    host_ptr: Pointer, errcode_ret: StatusOut) -> Mem => Allocate::buffer(context, flags, size);
                clCreateSubBuffer(buffer: Mem, flags: u64, create_type: u32, create_info: Pointer,
                    errcode_ret: StatusOut) -> Mem => Create(Kind::Buffer, buffer);
                clCreateImage(context: Context, flags: u64, format: Pointer, description: Pointer, host_ptr: Pointer,
                    errcode_ret: StatusOut) -> Mem => CreateImage::described(context, flags, format, description);
                clCreateImageWithProperties(context: Context, properties: Pointer, flags: u64, format: Pointer,
                    description: Pointer, host_ptr: Pointer, errcode_ret: StatusOut) -> Mem
                    => CreateImage::described(context, flags, format, description);
                clCreateImage2D(context: Context, flags: u64, format: Pointer, width: usize, height: usize,
                    row_pitch: usize, host_ptr: Pointer, errcode_ret: StatusOut) -> Mem
                    => CreateImage::sized(context, flags, format, [width, height, 1]);
                clCreateImage3D(context: Context, flags: u64, format: Pointer, width: usize, height: usize,
                    depth: usize, row_pitch: usize, slice_pitch: usize, host_ptr: Pointer,
                    errcode_ret: StatusOut) -> Mem
                    => CreateImage::sized(context, flags, format, [width, height, depth]);
                clCreatePipe(context: Context, flags: u64, packet_size: u32, max_packets: u32, properties: Pointer,
                    errcode_ret: StatusOut) -> Mem => Allocate::pipe(context, packet_size, max_packets);
                clRetainMemObject(memobj: Mem) -> Status => Retain(memobj);
                clReleaseMemObject(memobj: Mem) -> Status => Release::of(memobj);
                clGetSupportedImageFormats(context: Context, flags: u64, image_type: u32, num_entries: u32,
                    formats: Pointer, num_formats: Pointer) -> Status => Pass;
                clGetMemObjectInfo(memobj: Mem, param_name: u32, param_value_size: usize, param_value: Pointer,
                    param_value_size_ret: Pointer) -> Status => Pass;
                clGetImageInfo(image: Mem, param_name: u32, param_value_size: usize, param_value: Pointer,
                    param_value_size_ret: Pointer) -> Status => Pass;
                clGetPipeInfo(pipe: Mem, param_name: u32, param_value_size: usize, param_value: Pointer,
                    param_value_size_ret: Pointer) -> Status => Pass;
                clSetMemObjectDestructorCallback(memobj: Mem, callback: Pointer, user_data: Pointer) -> Status => Pass;
                clSVMAlloc(context: Context, flags: u64, size: usize, alignment: u32) -> Svm
                    => Allocate::svm(context, size);
                clSVMFree(context: Context, svm_pointer: Svm) -> () => Release::of(svm_pointer);

                // Samplers
                clCreateSampler(context: Context, normalized_coords: u32, addressing_mode: u32, filter_mode: u32,
                    errcode_ret: StatusOut) -> Sampler => Create(Kind::Sampler, context);
                clCreateSamplerWithProperties(context: Context, properties: Pointer, errcode_ret: StatusOut) -> Sampler
                    => Create(Kind::Sampler, context);
                clRetainSampler(sampler: Sampler) -> Status => Retain(sampler);
                clReleaseSampler(sampler: Sampler) -> Status => Release::of(sampler);
                clGetSamplerInfo(sampler: Sampler, param_name: u32, param_value_size: usize, param_value: Pointer,
                    param_value_size_ret: Pointer) -> Status => Pass;

                // Programs
                clCreateProgramWithSource(context: Context, count: u32, strings: Pointer, lengths: Sizes,
                    errcode_ret: StatusOut) -> Program => CreateProgram(context, Code::Source(count, strings, lengths));
                clCreateProgramWithBinary(context: Context, num_devices: u32, devices: List<Device>, lengths: Sizes,
                    binaries: Pointer, binary_status: Pointer, errcode_ret: StatusOut) -> Program
                    => CreateProgram(context, Code::Binaries(num_devices, binaries, lengths));
                clCreateProgramWithBuiltInKernels(context: Context, num_devices: u32, devices: List<Device>,
                    kernel_names: Text, errcode_ret: StatusOut) -> Program
                    => CreateProgram(context, Code::BuiltIn(kernel_names));
                clCreateProgramWithIL(context: Context, il: Pointer, length: usize, errcode_ret: StatusOut) -> Program
                    => CreateProgram(context, Code::Il(il, length));
                clRetainProgram(program: Program) -> Status => Retain(program);
                clReleaseProgram(program: Program) -> Status => Release::of(program);
                clBuildProgram(program: Program, num_devices: u32, devices: List<Device>, options: Text,
                    callback: Pointer, user_data: Pointer) -> Status
                    => BuildProgram::new(program, options, callback, user_data);
                clCompileProgram(program: Program, num_devices: u32, devices: List<Device>, options: Text,
                    num_headers: u32, headers: List<Program>, header_names: Pointer, callback: Pointer,
                    user_data: Pointer) -> Status
                    => BuildProgram::new(program, options, callback, user_data);
                clLinkProgram(context: Context, num_devices: u32, devices: List<Device>, options: Text,
                    num_programs: u32, programs: List<Program>, callback: Pointer, user_data: Pointer,
                    errcode_ret: StatusOut) -> Program
                    => LinkProgram::new(context, num_programs, programs, options, callback, user_data);
                clSetProgramReleaseCallback(program: Program, callback: Pointer, user_data: Pointer) -> Status => Pass;
                clSetProgramSpecializationConstant(program: Program, spec_id: u32, spec_size: usize,
                    spec_value: Pointer) -> Status => Specialize;
                clGetProgramInfo(program: Program, param_name: u32, param_value_size: usize, param_value: Pointer,
                    param_value_size_ret: Pointer) -> Status
                    => ProgramQuery(program, param_name, param_value_size, param_value);
                clGetProgramBuildInfo(program: Program, device: Device, param_name: u32, param_value_size: usize,
                    param_value: Pointer, param_value_size_ret: Pointer) -> Status => Pass;

                // Kernels
                clCreateKernel(program: Program, kernel_name: Text, errcode_ret: StatusOut) -> Kernel
                    => CreateKernel(program, kernel_name);
                clCreateKernelsInProgram(program: Program, num_kernels: u32, kernels: Out<Kernel>,
                    num_kernels_ret: CountOut) -> Status
                    => CreateKernels(program, num_kernels, kernels, num_kernels_ret);
                clCloneKernel(kernel: Kernel, errcode_ret: StatusOut) -> Kernel => CloneKernel(kernel);
                clRetainKernel(kernel: Kernel) -> Status => Retain(kernel);
                clReleaseKernel(kernel: Kernel) -> Status => Release::of(kernel);
                clSetKernelArg(kernel: Kernel, arg_index: u32, arg_size: usize, arg_value: Pointer) -> Status
                    => SetArgument(kernel, arg_index, arg_size, arg_value);
                clSetKernelArgSVMPointer(kernel: Kernel, arg_index: u32, arg_value: Pointer) -> Status
                    => SetArgument(kernel, arg_index, 0, arg_value);
                clSetKernelExecInfo(kernel: Kernel, param_name: u32, param_value_size: usize,
                    param_value: Pointer) -> Status => Pass;
                clGetKernelInfo(kernel: Kernel, param_name: u32, param_value_size: usize, param_value: Pointer,
                    param_value_size_ret: Pointer) -> Status => Pass;
                clGetKernelArgInfo(kernel: Kernel, arg_index: u32, param_name: u32, param_value_size: usize,
                    param_value: Pointer, param_value_size_ret: Pointer) -> Status => Pass;
                clGetKernelWorkGroupInfo(kernel: Kernel, device: Device, param_name: u32, param_value_size: usize,
                    param_value: Pointer, param_value_size_ret: Pointer) -> Status => Pass;
                clGetKernelSubGroupInfo(kernel: Kernel, device: Device, param_name: u32, input_size: usize,
                    input: Pointer, param_value_size: usize, param_value: Pointer,
                    param_value_size_ret: Pointer) -> Status => Pass;
                clGetKernelSubGroupInfoKHR(kernel: Kernel, device: Device, param_name: u32, input_size: usize,
                    input: Pointer, param_value_size: usize, param_value: Pointer,
                    param_value_size_ret: Pointer) -> Status => Pass;

                // Events
                clCreateUserEvent(context: Context, errcode_ret: StatusOut) -> Event => Create(Kind::Event, context);
                clRetainEvent(event: Event) -> Status => Retain(event);
                clReleaseEvent(event: Event) -> Status => Release::of(event);
                clWaitForEvents(num_events: u32, events: List<Event>) -> Status => MayFail;
                clGetEventInfo(event: Event, param_name: u32, param_value_size: usize, param_value: Pointer,
                    param_value_size_ret: Pointer) -> Status => Pass;
                clGetEventProfilingInfo(event: Event, param_name: u32, param_value_size: usize, param_value: Pointer,
                    param_value_size_ret: Pointer) -> Status => Pass;
                clSetUserEventStatus(event: Event, execution_status: i32) -> Status => Pass;
                clSetEventCallback(event: Event, callback_type: i32, callback: Pointer, user_data: Pointer) -> Status
                    => SetEventCallback(event);

                // Commands
                clEnqueueReadBuffer(queue: Queue, buffer: Mem, blocking: u32, offset: usize, size: usize, ptr: Pointer,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueWriteBuffer(queue: Queue, buffer: Mem, blocking: u32, offset: usize, size: usize, ptr: Pointer,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueReadBufferRect(queue: Queue, buffer: Mem, blocking: u32, buffer_origin: Sizes,
                    host_origin: Sizes, region: Sizes, buffer_row_pitch: usize, buffer_slice_pitch: usize,
                    host_row_pitch: usize, host_slice_pitch: usize, ptr: Pointer, num_waits: u32,
                    wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueWriteBufferRect(queue: Queue, buffer: Mem, blocking: u32, buffer_origin: Sizes,
                    host_origin: Sizes, region: Sizes, buffer_row_pitch: usize, buffer_slice_pitch: usize,
                    host_row_pitch: usize, host_slice_pitch: usize, ptr: Pointer, num_waits: u32,
                    wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueFillBuffer(queue: Queue, buffer: Mem, pattern: Pointer, pattern_size: usize, offset: usize,
                    size: usize, num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status
                    => Enqueue(queue, event);
                clEnqueueCopyBuffer(queue: Queue, src: Mem, dst: Mem, src_offset: usize, dst_offset: usize, size: usize,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueCopyBufferRect(queue: Queue, src: Mem, dst: Mem, src_origin: Sizes, dst_origin: Sizes,
                    region: Sizes, src_row_pitch: usize, src_slice_pitch: usize, dst_row_pitch: usize,
                    dst_slice_pitch: usize, num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status
                    => Enqueue(queue, event);
                clEnqueueReadImage(queue: Queue, image: Mem, blocking: u32, origin: Sizes, region: Sizes,
                    row_pitch: usize, slice_pitch: usize, ptr: Pointer, num_waits: u32, wait_list: List<Event>,
                    event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueWriteImage(queue: Queue, image: Mem, blocking: u32, origin: Sizes, region: Sizes,
                    row_pitch: usize, slice_pitch: usize, ptr: Pointer, num_waits: u32, wait_list: List<Event>,
                    event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueFillImage(queue: Queue, image: Mem, fill_color: Pointer, origin: Sizes, region: Sizes,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueCopyImage(queue: Queue, src: Mem, dst: Mem, src_origin: Sizes, dst_origin: Sizes,
                    region: Sizes, num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status
                    => Enqueue(queue, event);
                clEnqueueCopyImageToBuffer(queue: Queue, src: Mem, dst: Mem, src_origin: Sizes, region: Sizes,
                    dst_offset: usize, num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status
                    => Enqueue(queue, event);
                clEnqueueCopyBufferToImage(queue: Queue, src: Mem, dst: Mem, src_offset: usize, dst_origin: Sizes,
                    region: Sizes, num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status
                    => Enqueue(queue, event);
                clEnqueueMapBuffer(queue: Queue, buffer: Mem, blocking: u32, map_flags: u64, offset: usize, size: usize,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>, errcode_ret: StatusOut) -> Pointer
                    => Enqueue(queue, event);
                clEnqueueMapImage(queue: Queue, image: Mem, blocking: u32, map_flags: u64, origin: Sizes, region: Sizes,
                    row_pitch_ret: Pointer, slice_pitch_ret: Pointer, num_waits: u32, wait_list: List<Event>,
                    event: Out<Event>, errcode_ret: StatusOut) -> Pointer => Enqueue(queue, event);
                clEnqueueUnmapMemObject(queue: Queue, memobj: Mem, mapped_ptr: Pointer, num_waits: u32,
                    wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueMigrateMemObjects(queue: Queue, num_objects: u32, objects: List<Mem>, flags: u64,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueNDRangeKernel(queue: Queue, kernel: Kernel, work_dim: u32, global_offset: Sizes,
                    global_size: Sizes, local_size: Sizes, num_waits: u32, wait_list: List<Event>,
                    event: Out<Event>) -> Status => Launch(kernel, Enqueue(queue, event));
                clEnqueueTask(queue: Queue, kernel: Kernel, num_waits: u32, wait_list: List<Event>,
                    event: Out<Event>) -> Status => Launch(kernel, Enqueue(queue, event));
                clEnqueueNativeKernel(queue: Queue, function: Pointer, args: Pointer, args_size: usize,
                    num_objects: u32, objects: List<Mem>, args_mem_loc: Pointer, num_waits: u32, wait_list: List<Event>,
                    event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueMarker(queue: Queue, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueMarkerWithWaitList(queue: Queue, num_waits: u32, wait_list: List<Event>,
                    event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueBarrier(queue: Queue) -> Status => MayFail;
                clEnqueueBarrierWithWaitList(queue: Queue, num_waits: u32, wait_list: List<Event>,
                    event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueWaitForEvents(queue: Queue, num_events: u32, events: List<Event>) -> Status => MayFail;
                clEnqueueSVMFree(queue: Queue, num_pointers: u32, svm_pointers: List<Svm>, callback: Pointer,
                    user_data: Pointer, num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status
                    => EnqueueSvmFree::new(num_pointers, svm_pointers, callback, Enqueue(queue, event));
                clEnqueueSVMMemcpy(queue: Queue, blocking: u32, dst_ptr: Pointer, src_ptr: Pointer, size: usize,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueSVMMemFill(queue: Queue, dst_ptr: Pointer, pattern: Pointer, pattern_size: usize, size: usize,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueSVMMap(queue: Queue, blocking: u32, map_flags: u64, svm_ptr: Pointer, size: usize,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueSVMUnmap(queue: Queue, svm_ptr: Pointer, num_waits: u32, wait_list: List<Event>,
                    event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueSVMMigrateMem(queue: Queue, num_pointers: u32, svm_pointers: Pointer, sizes: Sizes, flags: u64,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);

                // GL and EGL sharing. The bytes belong to the graphics library.
                clCreateFromGLBuffer(context: Context, flags: u64, gl_buffer: u32, errcode_ret: StatusOut) -> Mem
                    => Create(Kind::Buffer, context);
                clCreateFromGLTexture(context: Context, flags: u64, target: u32, miplevel: i32, texture: u32,
                    errcode_ret: StatusOut) -> Mem => Create(Kind::Image, context);
                clCreateFromGLTexture2D(context: Context, flags: u64, target: u32, miplevel: i32, texture: u32,
                    errcode_ret: StatusOut) -> Mem => Create(Kind::Image, context);
                clCreateFromGLTexture3D(context: Context, flags: u64, target: u32, miplevel: i32, texture: u32,
                    errcode_ret: StatusOut) -> Mem => Create(Kind::Image, context);
                clCreateFromGLRenderbuffer(context: Context, flags: u64, renderbuffer: u32,
                    errcode_ret: StatusOut) -> Mem => Create(Kind::Image, context);
                clCreateFromEGLImageKHR(context: Context, display: Pointer, egl_image: Pointer, flags: u64,
                    properties: Pointer, errcode_ret: StatusOut) -> Mem => Create(Kind::Image, context);
                clCreateEventFromGLsyncKHR(context: Context, sync: Pointer, errcode_ret: StatusOut) -> Event
                    => Create(Kind::Event, context);
                clCreateEventFromEGLSyncKHR(context: Context, sync: Pointer, display: Pointer,
                    errcode_ret: StatusOut) -> Event => Create(Kind::Event, context);
                clGetGLObjectInfo(memobj: Mem, gl_object_type: Pointer, gl_object_name: Pointer) -> Status => Pass;
                clGetGLTextureInfo(memobj: Mem, param_name: u32, param_value_size: usize, param_value: Pointer,
                    param_value_size_ret: Pointer) -> Status => Pass;
                clGetGLContextInfoKHR(properties: Pointer, param_name: u32, param_value_size: usize,
                    param_value: Pointer, param_value_size_ret: Pointer) -> Status => Pass;
                clEnqueueAcquireGLObjects(queue: Queue, num_objects: u32, objects: List<Mem>, num_waits: u32,
                    wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueReleaseGLObjects(queue: Queue, num_objects: u32, objects: List<Mem>, num_waits: u32,
                    wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueAcquireEGLObjectsKHR(queue: Queue, num_objects: u32, objects: List<Mem>, num_waits: u32,
                    wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueReleaseEGLObjectsKHR(queue: Queue, num_objects: u32, objects: List<Mem>, num_waits: u32,
                    wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
            }
            extensions {
                clCreateCommandQueueWithPropertiesKHR(context: Context, device: Device, properties: Pointer,
                    errcode_ret: StatusOut) -> Queue => CreateQueue::with_properties(context, properties);
                clCreateProgramWithILKHR(context: Context, il: Pointer, length: usize,
                    errcode_ret: StatusOut) -> Program => CreateProgram(context, Code::Il(il, length));
                clCreateBufferNV(context: Context, flags: u64, nv_flags: u64, size: usize, host_ptr: Pointer,
                    errcode_ret: StatusOut) -> Mem => Allocate::nvidia_buffer(context, flags, nv_flags, size);
                clCreateBufferWithPropertiesINTEL(context: Context, properties: Pointer, flags: u64, size: usize,
                    host_ptr: Pointer, errcode_ret: StatusOut) -> Mem => Allocate::buffer(context, flags, size);
                clEnqueueMigrateMemObjectEXT(queue: Queue, num_objects: u32, objects: List<Mem>, flags: u64,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueAcquireExternalMemObjectsKHR(queue: Queue, num_objects: u32, objects: List<Mem>,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueReleaseExternalMemObjectsKHR(queue: Queue, num_objects: u32, objects: List<Mem>,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueWaitSemaphoresKHR(queue: Queue, num_semaphores: u32, semaphores: Pointer, payloads: Pointer,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueSignalSemaphoresKHR(queue: Queue, num_semaphores: u32, semaphores: Pointer, payloads: Pointer,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);

                // Intel's unified shared memory
                clHostMemAllocINTEL(context: Context, properties: Pointer, size: usize, alignment: u32,
                    errcode_ret: StatusOut) -> Svm => Allocate::svm(context, size).on_host();
                clDeviceMemAllocINTEL(context: Context, device: Device, properties: Pointer, size: usize,
                    alignment: u32, errcode_ret: StatusOut) -> Svm => Allocate::svm(context, size);
                clSharedMemAllocINTEL(context: Context, device: Device, properties: Pointer, size: usize,
                    alignment: u32, errcode_ret: StatusOut) -> Svm => Allocate::svm(context, size);
                clMemFreeINTEL(context: Context, svm_pointer: Svm) -> Status => Release::of(svm_pointer);
                clMemBlockingFreeINTEL(context: Context, svm_pointer: Svm) -> Status => Release::of(svm_pointer);
                clSetKernelArgMemPointerINTEL(kernel: Kernel, arg_index: u32, arg_value: Pointer) -> Status
                    => SetArgument(kernel, arg_index, 0, arg_value);
                clEnqueueMemsetINTEL(queue: Queue, dst_ptr: Pointer, value: i32, size: usize, num_waits: u32,
                    wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueMemFillINTEL(queue: Queue, dst_ptr: Pointer, pattern: Pointer, pattern_size: usize,
                    size: usize, num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status
                    => Enqueue(queue, event);
                clEnqueueMemcpyINTEL(queue: Queue, blocking: u32, dst_ptr: Pointer, src_ptr: Pointer, size: usize,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueMigrateMemINTEL(queue: Queue, svm_ptr: Pointer, size: usize, flags: u64, num_waits: u32,
                    wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);
                clEnqueueMemAdviseINTEL(queue: Queue, svm_ptr: Pointer, size: usize, advice: u32, num_waits: u32,
                    wait_list: List<Event>, event: Out<Event>) -> Status => Enqueue(queue, event);

                // Command buffers. The recording calls are left alone: their signatures differ between revisions.
                clCreateCommandBufferKHR(num_queues: u32, queues: List<Queue>, properties: Pointer,
                    errcode_ret: StatusOut) -> CommandBuffer => CreateCommandBuffer(queues);
                clRemapCommandBufferKHR(command_buffer: CommandBuffer, automatic: u32, num_queues: u32,
                    queues: List<Queue>, num_handles: u32, handles: Pointer, handles_ret: Pointer,
                    errcode_ret: StatusOut) -> CommandBuffer => CreateCommandBuffer(queues);
                clRetainCommandBufferKHR(command_buffer: CommandBuffer) -> Status => Retain(command_buffer);
                clReleaseCommandBufferKHR(command_buffer: CommandBuffer) -> Status => Release::of(command_buffer);
                clEnqueueCommandBufferKHR(num_queues: u32, queues: List<Queue>, command_buffer: CommandBuffer,
                    num_waits: u32, wait_list: List<Event>, event: Out<Event>) -> Status
                    => EnqueueCommandBuffer(command_buffer, event);
            }
        }
    };
}
