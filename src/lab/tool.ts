import { execFile } from 'node:child_process';

/** Adds the sbin directories, where iproute2 is often installed, to PATH. */
export function getToolEnvironment(): NodeJS.ProcessEnv {
  return { ...process.env, PATH: `${process.env.PATH}:/usr/sbin:/sbin` };
}

/** Runs a system tool, with no shell. */
export function runTool(command: readonly string[], input = ''): Promise<string> {
  const [tool = '', ...args] = command;
  return new Promise((resolve, reject) => {
    const child = execFile(tool, args, { env: getToolEnvironment(), maxBuffer: 1 << 26 }, (error, stdout, stderr) => {
      if (!error) resolve(stdout);
      else
        reject(
          new Error(
            error.code === 'ENOENT'
              ? `${tool} is not installed; it comes with iproute2, util-linux or nftables`
              : `${tool}: ${stderr.trim() || error.message}`,
          ),
        );
    });
    // Ignore EPIPE: a tool that fails early closes its stdin, and its stderr has the cause.
    child.stdin!.on('error', () => {}).end(input);
  });
}
