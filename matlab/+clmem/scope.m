function guard = scope(varargin)
    % SCOPE Name a stretch of code in reports and plots.
    %   GUARD = CLMEM.SCOPE(NAME) begins a scope. OpenCL objects that this thread makes are reported
    %   under NAME, with the .m file and line of this call. The scope ends when GUARD is cleared or
    %   overwritten, or when your function ends by return, error or Ctrl-C. Scopes nest.
    %
    %   Example:
    %     guard = clmem.scope('assembly');
    %     % ... run your code ...
    %     clear guard
    %
    %   See also CLMEM.RECLAIM, CLMEM.PLOT, CLMEM.REPORT.
    clmem.internal.check_count(nargin, 1, 1, 'guard = clmem.scope(name)');
    name = clmem.internal.text(varargin{1}, 'The name of a scope');
    if nargout == 0
        error('clmem:badArgument', 'A scope lasts as long as its guard. Write guard = clmem.scope(''%s'');', name);
    end
    guard = clmem.internal.begin_scope(name, clmem.internal.location(dbstack(1)));
end
