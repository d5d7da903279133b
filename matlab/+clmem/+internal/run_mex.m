function run_mex(output, inputs, runtime_folder)
    % RUN_MEX Compile INPUTS into the MEX file OUTPUT, which will look for libraries in RUNTIME_FOLDER too.
    %   With g++, a static variable in an inline function or a template keeps its file loaded for
    %   good, so that `clear` frees nothing. -fno-gnu-unique prevents that.
    failure = ['Cannot compile ' clmem.internal.file_name(output)];
    if clmem.internal.is_octave()
        tool = fullfile(OCTAVE_HOME(), 'bin', 'mkoctfile');
        if ~isfile(tool)
            error('clmem:compileFailed', '%s: mkoctfile is missing. Install the package octave-dev.', failure);
        end
        [~, compiler] = system(['"' tool '" -p CXX']);
        flags = {'-g', ['-Wl,-rpath,' runtime_folder], '-fno-gnu-unique'};
        flags = flags([true, ~isempty(runtime_folder), isempty(regexp(compiler, 'clang|icp', 'once'))]);
        % mkoctfile hands this name to a second shell as it is, and adds the ending.
        clmem.internal.shell([{tool, '--mex', '-o', ['"' output '"']}, flags, inputs], failure);
    else
        if ~isempty(runtime_folder)
            inputs{end + 1} = ['LDFLAGS=$LDFLAGS -Wl,-rpath,"' runtime_folder '"'];
        end
        [folder, name] = fileparts(output);
        try
            mex('-silent', '-g', '-O', 'CXXFLAGS=$CXXFLAGS -fno-gnu-unique', '-outdir', folder, '-output', name, ...
                inputs{:});
        catch problem
            error('clmem:compileFailed', '%s:\n%s', failure, problem.message);
        end
    end
end
