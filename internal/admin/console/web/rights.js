// What to offer a caller, from /v1/whoami.

/** @param {API.Caller} who */
export const tenantOf = (who) => who.name.split("/")[0] ?? "";

/** @param {API.Caller} who */
export const runsTenant = (who) => who.operator || who.tenant_admin;

/** @param {API.Caller} who @param {string} namespace As tenant/namespace. */
export function administers(who, namespace) {
  const own = Object.entries(who.roles).find(([name]) => `${tenantOf(who)}/${name}` === namespace);
  return runsTenant(who) || (own?.[1].split(",").includes("admin") ?? false);
}
