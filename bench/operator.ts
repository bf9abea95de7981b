import { readFileSync } from 'node:fs';
import { request } from 'node:https';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { buildPod, getPodIpv4 } from './cluster.ts';

// Changes objects on the benchmark's API server, from its network namespace. kubectl's start-up would dominate timings.

const [task, kubeconfig] = process.argv.slice(2) as [string, string];
const { clusters, users } = JSON.parse(readFileSync(kubeconfig, 'utf8'));
const ca = readFileSync(join(dirname(kubeconfig), 'apiserver.crt'));
const POLICIES_PATH = '/apis/networking.k8s.io/v1/namespaces/team-0/networkpolicies';
const POD_COUNT = 1000;
const APP_COUNT = 200;

function sendRequest(method: 'POST' | 'PATCH', path: string, body: object): Promise<void> {
  const contentType = method === 'PATCH' ? 'application/merge-patch+json' : 'application/json';
  const headers = { authorization: `Bearer ${users[0].user.token}`, 'content-type': contentType };
  return new Promise((resolve, reject) => {
    request(clusters[0].cluster.server + path, { method, ca, headers }, async (response) => {
      const responseBody = await text(response);
      if (response.statusCode! < 300) resolve();
      else reject(new Error(responseBody));
    }).end(JSON.stringify(body));
  });
}

type Pod = { metadata: { name: string; namespace: string }; status: object };
const buildIndexedPod = (n: number): Pod => buildPod(n, n % APP_COUNT) as Pod;
const getPodsPath = (n: number): string => `/api/v1/namespaces/${buildIndexedPod(n).metadata.namespace}/pods`;
const buildPolicyPatch = (isAllowed: boolean): object => ({
  spec: {
    podSelector: { matchLabels: { app: 'app-2' } },
    ingress: isAllowed ? [{ from: [{ ipBlock: { cidr: `${getPodIpv4(1)}/32` } }] }] : [],
  },
});

const TASKS: Record<string, () => Promise<void>> = {
  async populateCluster() {
    for (let team = 0; team < APP_COUNT / 20; team++)
      await sendRequest('POST', '/api/v1/namespaces', { metadata: { name: `team-${team}` } });
    for (let n = 0; n < POD_COUNT; n++) {
      const { status, ...pod } = buildIndexedPod(n);
      await sendRequest('POST', getPodsPath(n), pod);
      await sendRequest('PATCH', `${getPodsPath(n)}/${pod.metadata.name}/status`, { status });
    }
    await sendRequest('POST', POLICIES_PATH, { metadata: { name: 'bench' }, ...buildPolicyPatch(true) });
  },
  /** Alternates the policy between deny and allow, and prints the time of each request to allow. */
  async togglePolicy() {
    for (let round = 0; round < 15; round++) {
      await sendRequest('PATCH', `${POLICIES_PATH}/bench`, buildPolicyPatch(false));
      await sleep(400);
      console.log(Date.now());
      await sendRequest('PATCH', `${POLICIES_PATH}/bench`, buildPolicyPatch(true));
      await sleep(400);
    }
  },
  async relabelPods() {
    const relabelPod = async (n: number): Promise<void> => {
      await sleep(n * 10);
      await sendRequest('PATCH', `${getPodsPath(n)}/${buildIndexedPod(n).metadata.name}`, {
        metadata: { labels: { tier: `changed-${n}` } },
      });
    };
    await Promise.all(Array.from({ length: 500 }, (_, n) => relabelPod(n)));
  },
};
void TASKS[task]!();
