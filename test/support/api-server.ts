import { execFileSync } from 'node:child_process';
import { generateKeyPairSync } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type Host, type Process, waitUntil } from './network.ts';

export const API_TOOLS = ['kube-apiserver', 'etcd', 'kubectl'];
export const TOKENS = { admin: 'admin-secret-token', tapwall: 'tapwall-secret-token', nobody: 'nobody-secret-token' };

/** etcd and kube-apiserver in a test namespace, with the role from examples/rbac.yaml bound to the user `tapwall`. */
export class ApiServer {
  private readonly host: Host;
  private readonly address: string;
  private readonly directory: string;
  private process: Process | undefined;

  /** `address` is an address of `host` that is reachable from other namespaces. */
  static async start(host: Host, address: string, directory: string): Promise<ApiServer> {
    mkdirSync(directory);
    const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
    writeFileSync(join(directory, 'key.pem'), privateKey.export({ type: 'pkcs1', format: 'pem' }));
    writeFileSync(
      join(directory, 'tokens.csv'),
      Object.entries(TOKENS)
        .map(([user, token]) => `${token},${user},${user}${user === 'admin' ? ',system:masters' : ''}\n`)
        .join(''),
    );
    await host
      .start('etcd', '--data-dir', join(directory, 'etcd'), '--unsafe-no-fsync')
      .waitForOutput(/ready to serve/);
    const server = new ApiServer(host, address, directory);
    await server.resume();
    server.runKubectl(['apply', '-f', 'examples/rbac.yaml']);
    return server;
  }

  private constructor(host: Host, address: string, directory: string) {
    this.host = host;
    this.address = address;
    this.directory = directory;
  }

  writeKubeconfig(user: keyof typeof TOKENS): string {
    const path = join(this.directory, `${user}.kubeconfig`);
    const config = {
      'current-context': 'test',
      contexts: [{ name: 'test', context: { cluster: 'test', user } }],
      clusters: [
        { name: 'test', cluster: { server: `https://${this.address}:6443`, 'certificate-authority': 'apiserver.crt' } },
      ],
      users: [{ name: user, user: { token: TOKENS[user] } }],
    };
    writeFileSync(path, JSON.stringify(config));
    return path;
  }

  runKubectl(args: string[], input?: string): string {
    const command = [
      'netns',
      'exec',
      this.host.name,
      'kubectl',
      '--kubeconfig',
      this.writeKubeconfig('admin'),
      '--cache-dir',
      join(this.directory, 'cache'),
      ...args,
    ];
    return execFileSync('ip', command, { input, encoding: 'utf8', stdio: 'pipe' });
  }

  async resume(): Promise<void> {
    const key = join(this.directory, 'key.pem');
    const flags = {
      'etcd-servers': 'http://127.0.0.1:2379',
      'advertise-address': this.address,
      'cert-dir': this.directory,
      'token-auth-file': join(this.directory, 'tokens.csv'),
      'authorization-mode': 'RBAC',
      'disable-admission-plugins': 'ServiceAccount',
      'service-cluster-ip-range': '10.96.0.0/24',
      'service-account-issuer': 'https://test.invalid',
      'service-account-key-file': key,
      'service-account-signing-key-file': key,
    };
    this.process = await this.host
      .start('kube-apiserver', ...Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`))
      .waitForOutput(/Serving securely/);
    const probe = [
      'kubectl',
      '--kubeconfig',
      this.writeKubeconfig('admin'),
      '--cache-dir',
      join(this.directory, 'cache'),
      'get',
      '--raw',
      '/readyz',
    ];
    await waitUntil(async () => (await this.host.run(...probe)).status === 0);
  }

  async crash(): Promise<void> {
    await this.process!.stop('SIGKILL');
  }
}
