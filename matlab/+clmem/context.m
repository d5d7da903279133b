function handles = context(varargin)
    % CONTEXT The persistent context of a device.
    %   CLMEM.CONTEXT(SELECTOR) makes the device's context now, so that your first call does not wait
    %   for it, and prints the device. SELECTOR is 'gpu', 'cpu', 'gpu:1' or part of a name. Without it
    %   you get the device in the variable CLMEM_DEVICE, else the first GPU, else any device.
    %
    %   C = CLMEM.CONTEXT(...) returns a struct: the device's name, and its context, queue and device
    %   as uint64 handles to pass to a MEX file. They are those that clmem_context gives in C. They
    %   stay valid for as long as C exists, even across a purge. Do not release them.
    %
    %   Example:
    %     c = clmem.context;
    %     disp(c.name);
    %     clear c
    %
    %   See also CLMEM.PURGE, CLMEM.DOCTOR, CLMEM.COMPILE.
    clmem.internal.check_count(nargin, 0, 1, 'clmem.context or clmem.context(selector)');
    selector = '';
    if nargin > 0
        selector = clmem.internal.text(varargin{1}, 'The selector (''gpu'', ''cpu'', ''gpu:1'' or part of a name)');
    end
    found = clmem_gateway('context', clmem.internal.encode(selector));
    token = found.guard;
    found.guard = onCleanup(@() clmem_gateway('release_context', token));
    found.name = clmem.internal.decode(found.name);
    if nargout > 0
        handles = found;
    else
        fprintf('clmem: keeping a context on %s until clmem.purge\n', found.name);
    end
end
