function text = origin(row)
    % ORIGIN 'build_kernel (solver.cpp:35) in solver.mex', for a row of a snapshot.
    text = row.site;
    name = clmem.internal.file_name(row.mex);
    if ~isempty(name) && isempty(strfind(text, name)) %#ok<STREMP>
        text = [text ' in ' name];
    end
end
