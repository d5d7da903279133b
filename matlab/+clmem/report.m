function result = report(varargin)
    % REPORT What is alive, what leaked and why.
    %   CLMEM.REPORT prints the findings, each with its MEX file, its source line and a fix.
    %
    %   R = CLMEM.REPORT returns the whole report as a struct, with the fields of the JSON report:
    %   totals, findings, devices, contexts, objects, sites, scopes, timeline and more.
    %
    %   CLMEM.REPORT('text') and CLMEM.REPORT('json') return or print it as characters.
    %
    %   Example:
    %     clmem.report
    %     r = clmem.report;
    %     kinds = {r.findings.kind};
    %
    %   See also CLMEM.WATCH, CLMEM.STATS, CLMEM.PLOT.
    clmem.internal.check_count(nargin, 0, 1, 'clmem.report or clmem.report(format)');
    if nargin > 0
        form = clmem.internal.choice(varargin{1}, {'text', 'json', 'struct'}, 'The format');
    elseif nargout > 0
        form = 'struct';
    else
        form = 'text';
    end

    if strcmp(form, 'text')
        value = clmem.internal.for_the_prompt(clmem.internal.fetch('report'));
    else
        value = clmem.internal.fetch('report_json');
    end
    if strcmp(form, 'struct')
        result = jsondecode(value);
        result.caveats = clmem.internal.cells(result.caveats);
        result.findings = clmem.internal.records(result.findings, {'kind', 'count', 'bytes', 'object', 'message'});
        result.scopes = clmem.internal.records(result.scopes, {'name', 'location', 'open', 'live_bytes'});
    elseif nargout > 0
        result = value;
    else
        fprintf('%s', value);
    end
end
