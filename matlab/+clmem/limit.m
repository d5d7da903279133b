function limit(varargin)
    % LIMIT Refuse allocations that would take a device past a size.
    %   CLMEM.LIMIT(SIZE) makes any later allocation fail with CL_MEM_OBJECT_ALLOCATION_FAILURE if
    %   the live bytes of its device would pass SIZE. What is alive already counts too. SIZE is a number
    %   of bytes, or text such as '512M' or '1.5 GiB'. Use it to stop a leak before it takes a shared
    %   card, or to see how your code copes with a smaller one. CLMEM.REPORT explains the refusal.
    %
    %   CLMEM.LIMIT('off') or CLMEM.LIMIT(Inf) lifts the limit.
    %
    %   Example:
    %     clmem.limit('2G')
    %     % ... run your code ...
    %     clmem.limit('off')
    %
    %   See also CLMEM.STATS, CLMEM.REPORT.
    clmem.internal.check_count(nargin, 1, 1, 'clmem.limit(''2G'') or clmem.limit(''off'')');
    given = varargin{1};
    if isnumeric(given) && isscalar(given) && isreal(given)
        given = strrep(sprintf('%.0f', double(full(given))), 'Inf', 'off');
    end
    clmem_gateway('limit', clmem.internal.encode(clmem.internal.text(given, 'A limit that is not one number')));
end
