import { createEgressPolicy, createPortRule } from './connection.ts';

export const REPLAY_SHOP_ARGS = ['replay', 'fixtures/pcaps/shop.pcap', '-f', 'examples/shop'];
export const createGetOnlyPolicy = (path) =>
  createEgressPolicy([createPortRule(80, { rules: { http: [{ method: 'GET', path }] } })]);
