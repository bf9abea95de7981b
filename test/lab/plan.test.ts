import { expect, test } from 'vitest';
import { planLab } from '../../src/lab/plan.ts';
import { readManifests } from '../../src/manifests/read.ts';
import { createDeployment, formatManifests } from '../support/objects.ts';

const readObjects = (...objects) =>
  readManifests([{ file: 'lab.yaml', text: formatManifests(objects) }], 'default', []);
const listHostPorts = ({ hosts }) =>
  hosts.map(({ spec, addresses }) => [spec.device, addresses.map(({ text }) => text)]);
const WEB = createDeployment('shop/web');

test('planLab keeps the device and addresses of workloads that differ only in kind across a reload', () => {
  const manifests = readObjects(WEB, { ...WEB, kind: 'DaemonSet' });
  const firstPlan = planLab(manifests, {}, []);
  expect(listHostPorts(planLab(manifests, {}, [], firstPlan))).toEqual(listHostPorts(firstPlan));
});

test('planLab merges a repeated --outside address into one host with both names', () => {
  const { hosts } = planLab(readObjects(WEB), {}, ['203.0.113.7=a.example', '203.0.113.7=b.example']);
  expect(hosts.filter(({ pod }) => !pod).map(({ names }) => names)).toEqual([
    ['203.0.113.7', 'a.example', 'b.example'],
  ]);
});
