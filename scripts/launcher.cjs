#!/usr/bin/env node
// Starts the CLI from the build's V8 code cache. Compilation would take a third of a short command's run time.
const { existsSync, readFileSync } = require('node:fs');
const Module = require('node:module');
const vm = require('node:vm');

const compileModule = Module.prototype._compile;
Module.prototype._compile = function (source, filename, ...rest) {
  const cachePath = `${filename}.bytecode`;
  if (!filename.startsWith(__dirname) || !existsSync(cachePath))
    return compileModule.call(this, source, filename, ...rest);
  // V8 ignores `cachedData` from a different V8 version.
  const script = new vm.Script(Module.wrap(source), { filename, cachedData: readFileSync(cachePath) });
  return script.runInThisContext()(this.exports, (name) => this.require(name), this, filename, __dirname);
};
require('./main.cjs');
