function text = for_the_prompt(text)
    % FOR_THE_PROMPT Reword the library's advice for someone who has no command line.
    text = regexprep(text, '(run with |use )?`?--reuse(=[a-z,]+)?`?', 'use clmem.reuse(true)');
    text = regexprep(text, '`clmem (doctor|cache stats)`', 'clmem.doctor');
    text = strrep(text, 'the JSON report (--report)', 'r = clmem.report');
    text = strrep(text, 'until a purge:', 'until clmem.purge:');
    text = strrep(text, 'the --limit of', 'the clmem.limit of');
    text = strrep(text, 'can crash: see the report', 'can crash: see clmem.report');
    text = strrep(text, 'compile it with -g', 'build it with clmem.compile, or with mex -g');
end
