import { FAILSAFE_SCHEMA, Type } from 'js-yaml';

// Plain scalars as kubectl reads them: YAML 1.1 booleans and octal, but no sexagesimals and no dates.

const NULL = /^(~|null|Null|NULL|)$/;
const TRUE = /^(y|Y|yes|Yes|YES|true|True|TRUE|on|On|ON)$/;
const FALSE = /^(n|N|no|No|NO|false|False|FALSE|off|Off|OFF)$/;
const NUMBER = /^[-+]?(0x[\da-f_]+|0o[0-7_]+|0b[01_]+|(\d[\d_]*(\.[\d_]*)?|\.\d+)(e[-+]?\d+)?)$/i;

function toNumber(text: string): number {
  const digits = text.replace(/^[-+]|_/g, '');
  const magnitude = /^0[0-7]+$/.test(digits) ? Number.parseInt(digits, 8) : Number(digits);
  return text.startsWith('-') ? -magnitude : magnitude;
}

function createScalarType(tag: string, resolve: (text: string) => boolean, construct: (text: string) => unknown): Type {
  return new Type(`tag:yaml.org,2002:${tag}`, { kind: 'scalar', resolve: (text) => resolve(text ?? ''), construct });
}

const isNumber = (text: string): boolean => text[0]! <= '9' && NUMBER.test(text) && Number.isFinite(toNumber(text));

export const KUBECTL_SCHEMA = FAILSAFE_SCHEMA.extend({
  implicit: [
    createScalarType(
      'null',
      (text) => text.length <= 4 && NULL.test(text),
      () => null,
    ),
    createScalarType(
      'bool',
      (text) => text.length <= 5 && (TRUE.test(text) || FALSE.test(text)),
      (text) => TRUE.test(text),
    ),
    createScalarType('int', isNumber, toNumber),
    createScalarType(
      'merge',
      (text) => text === '<<',
      (text) => text,
    ),
  ],
  explicit: [
    createScalarType('float', isNumber, toNumber),
    createScalarType('binary', () => true, atob),
    createScalarType('timestamp', () => true, String),
  ],
});
