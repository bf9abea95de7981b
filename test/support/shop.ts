import { load } from '../../src/index.ts';
import { createDeployment, createNetworkPolicy, formatManifests, selectApp } from './objects.ts';

export const RUN_COUNT = Number(process.env.RUNS ?? 150);
export const loadObjects = (objects, options = {}) => load({ text: formatManifests(objects), ...options });
export const SHOP_WORKLOADS = ['api', 'db'].map((name) => createDeployment(`shop/${name}`, { app: name }));
export const createDbPolicy = (from, ports = [{ port: 5432 }]) =>
  createNetworkPolicy('shop/db', { podSelector: selectApp('db'), ingress: [{ from, ports }] });
export const API_PEER = { podSelector: selectApp('api') };
export const createNamespacePeer = (name) => ({
  namespaceSelector: { matchLabels: { 'kubernetes.io/metadata.name': name } },
});
