function totals = stats(varargin)
    % STATS Live bytes and objects, quickly enough for an inner loop.
    %   TOTALS = CLMEM.STATS returns the totals of the report:
    %     live_bytes, peak_bytes   the bytes requested for buffers, images and SVM
    %     peak_seconds             when the peak was, since clmem attached
    %     live, created            numbers of objects: live.context, live.buffer, live.kernel, ...
    %
    %   It takes the same time however much is alive. The totals that need a look at every object
    %   (host_bytes, kept_bytes and kept) are in CLMEM.SNAPSHOT and CLMEM.REPORT.
    %
    %   Example:
    %     s = clmem.stats;
    %     fprintf('%d contexts, %g MiB\n', s.live.context, s.live_bytes / 2^20);
    %
    %   See also CLMEM.SNAPSHOT, CLMEM.REPORT.
    if nargin > 0
        clmem.internal.check_count(nargin, 0, 0, 'clmem.stats');
    end
    totals = clmem_gateway('stats');
end
