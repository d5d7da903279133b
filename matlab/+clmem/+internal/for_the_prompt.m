function text = for_the_prompt(text)
    % FOR_THE_PROMPT Reword the library's advice for someone who has no command line.
    text = regexprep(text, '(run with |use )?`?--reuse(=[a-z,]+)?`?', 'clmem.reuse(true)');
    text = regexprep(text, '`clmem (doctor|cache stats)`', 'clmem.doctor');
    text = strrep(text, 'the JSON report (--report)', 'r = clmem.report');
    text = strrep(text, 'until a purge:', 'until clmem.purge:');
end
