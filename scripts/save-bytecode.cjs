// Preloaded into one CLI run to save the V8 code cache of each loaded chunk, for scripts/launcher.cjs.
const { writeFileSync } = require('node:fs');
const Module = require('node:module');
const { dirname } = require('node:path');
const vm = require('node:vm');

process.setMaxListeners(0);
const compileModule = Module.prototype._compile;
Module.prototype._compile = function (source, filename, ...rest) {
  // A vm.Script supports neither dynamic `import()` nor `require.resolve`, so such chunks are not cached.
  if (/\bimport\(|require\.resolve/.test(source)) return compileModule.call(this, source, filename, ...rest);
  const script = new vm.Script(Module.wrap(source), { filename });
  process.on('exit', () => writeFileSync(`${filename}.bytecode`, script.createCachedData()));
  return script.runInThisContext()(this.exports, (name) => this.require(name), this, filename, dirname(filename));
};
