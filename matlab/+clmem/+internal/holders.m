function [files, by_gateway] = holders(rows)
    % HOLDERS The user's MEX files that hold these rows of a snapshot, and whether clmem.context does too.
    files = unique(vertcat(cell(0, 1), rows.held_by));
    is_gateway = ~cellfun(@isempty, regexp(files, '/clmem_gateway\.mex\w*$', 'once'));
    by_gateway = any(is_gateway);
    files = reshape(files(~is_gateway), 1, []);
end
