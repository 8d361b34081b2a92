apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    addon-operator.io/created-by: stored/addon-operator
  labels:
    heritage: addon-operator
  name: gizmos.stored.example.com
spec:
  conversion:
    strategy: None
  group: stored.example.com
  names:
    kind: Gizmo
    listKind: GizmoList
    plural: gizmos
    singular: gizmo
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        type: object
    served: true
    storage: true
---
apiVersion: v1
kind: Namespace
metadata:
  labels:
    kubernetes.io/metadata.name: stored
  name: stored
spec:
  finalizers:
  - kubernetes
---
apiVersion: v1
kind: Namespace
metadata:
  labels:
    kubernetes.io/metadata.name: stored-elsewhere
  name: stored-elsewhere
spec:
  finalizers:
  - kubernetes
---
apiVersion: v1
data:
  elsewhere: 'size: 1

    '
  elsewhereEnabled: 'true'
  paused: 'size: 2

    '
  pausedMaintenance: NoResourceReconciliation
kind: ConfigMap
metadata:
  name: addon-operator
  namespace: stored
---
apiVersion: v1
data:
  size: "1"
kind: ConfigMap
metadata:
  annotations:
    meta.helm.sh/release-name: paused
    meta.helm.sh/release-namespace: stored
  labels:
    app.kubernetes.io/managed-by: Helm
    heritage: addon-operator
    maintenance.deckhouse.io/no-resource-reconciliation: ''
  name: paused
  namespace: stored
---
apiVersion: v1
data:
  run: FZ4Pvd6O
kind: ConfigMap
metadata:
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
  name: random-hook
  namespace: stored
---
apiVersion: v1
data:
  global: dG9rZW46IHVudXNlZA==
kind: Secret
metadata:
  name: addon-operator
  namespace: stored
type: Opaque
---
apiVersion: v1
data:
  password: VFlYWDFDaHduZWVkcGp3b091QmM=
kind: Secret
metadata:
  annotations:
    meta.helm.sh/release-name: lookup
    meta.helm.sh/release-namespace: stored
  labels:
    app.kubernetes.io/managed-by: Helm
    heritage: addon-operator
  name: lookup
  namespace: stored
type: Opaque
---
apiVersion: v1
data:
  password: Sm90UnRQSjRteUVRRm1LQnpiVTQ=
kind: Secret
metadata:
  annotations:
    meta.helm.sh/release-name: random
    meta.helm.sh/release-namespace: stored
  labels:
    app.kubernetes.io/managed-by: Helm
    heritage: addon-operator
  name: random
  namespace: stored
type: Opaque
---
apiVersion: v1
data:
  release: SDRzSUFBQUFBQUFDLzVTVFgyK2pPQlRGdndxNiswbzZCQ1pOYmFrUCtkTlFPanVwMmxRaFlWbU5ESGFDaTdFdGJKSkpxM3ozRlZSSlpsZVZWaVA1d1p4cmZyNGN6bjBIU1NvR0dJUlNaYVBCQlM0M0N2QTdiSGh0N0EvS3RGQUhSZ0dENy9uWHZiN2Y4OUdMTjhTRElmYlIxU0FJRUVJM3dVMENMZ2p5bXk5UVp2S2FhOHVWQkF5Uk5KWUk0ZVNxMG9KWkJpNFlTMnhqQU1PWmVuUWhMMGh0Mnc0clpna2xsclQ3LzM3Rmp0WG1BK3RkK1ZjZXVFQTBYNTdGbmQrU2hNcEx3TElSd2dYTEtpMklaUWJ3WDJmY1dmeFNFUzZ2RHFRU2JkdmRuY0FDWTZQSnN5R3JSRVJUaGFMdzV5N3piVCtmakRoOXZlUFI1T0VsaWVlSFpQWEVvOGxna2NRL3hYbzFGMytXZ3lLTGwyOTVPSHRORmlPZWhXaEhndVUrNG1PMGVkSkZIb280V1QyOGtSZzFqM3pzZjMvU05Za0g1U01mbjNqZnNuanByZVBuZ29aMzE5RzliZFp4WHp6eXNjbDhWTlBWR0UycWMyMi9YczNmcUk4T3lWUnRJMm1IVWZpc2s4T0lKK0hNV3kraWJTVEhSUjdNZ3l4NEtDTStVbmsxYTVLN21jbkRvbmlSU3h0Tm8zMTB2OSt1WDlkZUVnOWV2eTFHWlJZS1AxbU0wV2J4Z0NiYjIxdHdvVkxVOHM2MXovNzcxMnZ2K2daNS9pQ0I0OTh1N0lob1dxcy92RGQ1d1NyeTc2Y0x6dk84ZnE5Ykw1Nkh1OVdHWjhQRmhmQy9sdzhIWDlFUUpWMStsTnp3YlJ1YXJWQVpFVjJVRkcwRW01T0tHVTN5bHZzT1RCaTJMMWpkVW8xVk5hTzlpK1Nlb25hcWdRdWFOS1lML2xtcGlhU3F1aWhIRjZ3cVdadkFSbmFIanhmUSsvSG9Ra1VrM3pCakFVT3YxMHZsSDg1Q05YWE9zUE54N01zbmtVemxKZHZZMmZWVDJTWVVwOUp4TkRGbXIycUtuZVZNck9QcGJFcnVhWlBFeXpJUGRaQjVxUDlVZmI5Tlpja2x4YzZDNVRXenFUd05Wb2NRSkdQQ2RGdkhLVmpOTGRreTdCQktsZXdweldwaVZkMVcyNWs1dFpuS1ZQNDZoWDIzRzZuTzNGOE5JbHFMdzQrSzJVSzF4dVdHd1BHZkFBQUEvLzhGamdFemt3UUFBQT09
kind: Secret
metadata:
  labels:
    addon-operator.io/confirm-disabling: ''
    addon-operator.io/digest: "1533c2b9ff32be3c678d8d9ad51db4cfb93dad93"
    addon-operator.io/operator-config-map: addon-operator
    addon-operator.io/operator-namespace: stored
    addon-operator.io/rejected: ''
    addon-operator.io/rendered: ''
    addon-operator.io/revision: "1"
    addon-operator.io/taken-over: ''
    addon-operator.io/unproven: ''
    maintenance.deckhouse.io/no-resource-reconciliation: 'false'
    modifiedAt: "1798531049"
    moduleChecksum: "1533c2b9ff32be3c678d8d9ad51db4cf"
    name: lookup
    owner: helm
    status: deployed
    version: "1"
  name: sh.helm.release.v1.lookup.v1
  namespace: stored
type: helm.sh/release.v1
---
apiVersion: v1
data:
  release: SDRzSUFBQUFBQUFDLzVSU1hXL2JPQkQ4SzhMZXErUklUUHhGNEY2U093ZkJYVktrZFIxSFZSSFE0a3BtekMrSWxGUFgwSDh2cU1CMldnUW9DdWlCbWwwT2QyZG1ENW9wQkFxV3RRNDV4Q0IwWllEdW9SS044MDhjclRRNzVFQ0JwR1NVWkNRaDAzazZwc014SmRQQjlPSWltNURSbU9RUWcyUi9lSUdqS3h0aHZUQWFLTnhvNTVtVVVXbVVsZWdSWW5DZStkWUJCZGRhYkJ4eTVOREZVSzVaNDhPTUNqM2p6TE53L25XUExUYnVsVGdka0VFS01UQXJGa2R3U3dLVE5PVUdxRzZsak1HanNwSjVkRUMvSE9tTzRKbGlRZzkyVE1rd2VQOG1QQzR2N1VJdGRpV1IyOVd6cWZuenYvOHhJdHY4SDFQZmsybWJLNm5uRDdPWEs1VkpmajNiUEM0L3JqK0l5L0ZLelh3K04zVjVQY3RLc3RoVTkvWllLNGtjaGRxTjl1T2JxK0hENDhPM0xGL2V0b2ZlLy9XZFJmVzVycGFwcU83TjN4Q0RNdHlMZnRyM0ZKOE1KK1JpbkUybU9YUmZZOWd5MllZVlgzZDI1Um9WKy9udlJKZW1hWmIwM3p4TmFmOEYyeW9oVHd5L2ZmeDhkRDZjalBQZU42TXJVUWV6YW1sV1RQWVdHdDVLdkdNS25XVmw0TjBEU29jdmEyd0NxL09tUVo2Y29HQ2EyYlQyV0lQNFlQb2JwR0dhRzNWQ3VoaTgyV0J3dnRWOWMzZTZ0Z2NudmlQUXJPdGlVRXlMQ3AwSENrbVNGUHF2NkpOcG14SnA5TnArOWs0a0NuM0tGbzIyV2FGRFFtaWhveWd3MDZpQXJJQkNiNFRtTkxycVpiaGx0dENIQVBldGtxMVF1djRZUld0c2hHYzEwb2h4Ym5SaUxEYk1teVpVUXpZUDR4UzYwRy9UbnNWOWRIc3gzd3JDckpXN0o0VitiWUpRcFdQUS9RZ0FBUC8veit3bkdmMERBQUE9
kind: Secret
metadata:
  labels:
    addon-operator.io/confirm-disabling: ''
    addon-operator.io/digest: ba2963210ce17c3ca0d30b0fc04153c3f4755d49
    addon-operator.io/operator-config-map: addon-operator
    addon-operator.io/operator-namespace: stored
    addon-operator.io/rejected: ''
    addon-operator.io/rendered: ''
    addon-operator.io/revision: "1"
    addon-operator.io/taken-over: ''
    addon-operator.io/unproven: ''
    maintenance.deckhouse.io/no-resource-reconciliation: 'false'
    modifiedAt: "1798531049"
    moduleChecksum: ba2963210ce17c3ca0d30b0fc04153c3
    name: paused
    owner: helm
    status: superseded
    version: "1"
  name: sh.helm.release.v1.paused.v1
  namespace: stored
type: helm.sh/release.v1
---
apiVersion: v1
data:
  release: SDRzSUFBQUFBQUFDLzRSVFhXL3JOZ3o5S3diM2FxZTJsaThMMk12dGxvdUxyUjI2cFdtYWVTZ1VpWGJVNkF1V25DNEw4dDhIT1VqU1hSUW9vQWVacEE0UGVZNFBZSmhHb09CWTUxRkFDdExVRnVnQmF0bjY4Q0xRS2J0SEFSUklUc1paUVRKU3p2TUpIVTBvS1FmbGNGaE15WGhDVnBDQ1lwODgrREVma05HNEdJN0tNdFlMOUx5VkxraHJnTUtqYTFvbU1PRldPNFVCSVFVZldPZzhVTGlBSGxQZ0c5YUdTRkJqWUlJRkZ1L2ZEN0hEMXA5Zzh3RVo1SkFDYzNKeENlNUlSRktXYjRHYVRxa1VBbXFuV0VBUDlLOEwzQ1Y0bzVrMGd6M1RLdEx1ZThMejhvdGI2TVdlRTdWYnY5cEd2UDd5S3lPcVcvMXNtd2RTZGl1dHpQeHA5bmFyQ3lXK3pyYlB5ejgydjhzdms3V2VoZFhjTnZ6cnJPQmtzYTBmM0NYSGlSckgzRGNUSnQ5dVIwL1BULzhVcStWZGQ2Nzl6ZHc3MUk5TnZjeGwvV0IvZ2hTMEZVSDJiRDlhZHpHY1RJZlRTVkdzNFBoM0NqdW11amppYVdiUE42alovNyt1Y0htZUYxbC81bmxPK3hORnE2VzZJbnphdkJ3TlI5TnkxZXRtVFMyYktGYWo3SnFwWGtJck9vWDNUS04zakVmY0E2RHkrTGJCTnFMNllGc1UyVFVVUmJQYnpsMXlrSjVGZnhkcG1SRldYeVBIRklMZFlsUytNMzN4OGZyc0FGNytpMENMNHpFRnpZeXMwUWVna0dWWlpYNUkvclJkeTVFbXAvS2JEeXhSbWF1M2FMSXJLaE1kUWl1VEpCR1pKaFVVRlZSbUs0Mmd5VzIvaGp2bUtuTTJjRitxMkJxVjc2OUpzc0ZXQnRZZ1RaZ1ExbVRXWWN1Q2JVL1oyRG1nWVlialFDRGZibXpuY1NEdGpiRlppNzRubkxYSXJlRlNTUlo2WGhWRURra1NyWDJlcGpLVmVmK3prTFIzZnEvRiszMHk1OVQrUldQWTJMaG43aGtjL3dzQUFQLy9ZU1lsT2prRUFBQT0=
kind: Secret
metadata:
  labels:
    addon-operator.io/confirm-disabling: ''
    addon-operator.io/digest: "46a230ff8a2f412ade7a84e3f5472890e2cb8772"
    addon-operator.io/operator-config-map: addon-operator
    addon-operator.io/operator-namespace: stored
    addon-operator.io/rejected: ''
    addon-operator.io/rendered: ddbb229f3b96f70045f607094b95c809
    addon-operator.io/revision: "2"
    addon-operator.io/taken-over: ''
    addon-operator.io/unproven: ''
    maintenance.deckhouse.io/no-resource-reconciliation: 'true'
    modifiedAt: "1798531049"
    moduleChecksum: ddbb229f3b96f70045f607094b95c809
    name: paused
    owner: helm
    status: deployed
    version: "2"
  name: sh.helm.release.v1.paused.v2
  namespace: stored
type: helm.sh/release.v1
---
apiVersion: v1
data:
  release: SDRzSUFBQUFBQUFDLzVSVTcxUGlPaFQ5VnpyM2ZXMjFWQ3JTbWYyd3NJS2lyb3VvS0EvSFNaUFFWdktqazZSRlpQamYzeVFzb0R2dXZ0bVpma2h2VGs3dXpUM25ya0FnVGlFQmhRU1JISHdveEV4Q3NvSlpvYlI1SnJSa2Nra0pKQkNGMFhIUWlJS29mUnUya3JpVlJPMkQ2Q1NPbTNFcmlpZmdBME4vZVlCUWpWVlJta0lLU09CY2FJTVk4N0RrSmFPR2dnL2FJRk5wU0dESHV2WUI1MGdabXlHbkJoRmtrRjMvV2tWTmxkN1FoZ2ZSUVFnK29MSzQzd1hyeURJeGllZVFpSW94SHd6bEpVT0dha2orM2RIdGdvY2NGZUpnaVRpemFiczc0ZkdoVTk3eit5V09XSjIreUl5OG5GNmdpRldUYnpLN2krNWZNTDhQdTd6QlNMODNmM3k0eWErTFRpdmxQVE81bFJubXZXclNiNXZac0h3alo0TXk1ZVIwaThIOTNocytJalhtdytQejdxQkZsNTNsNHppZUQ4ZXZDOVR2WFpOeG1GMjlmTTFtRDJFeEcwcHpPUW92L3BUTE1HcFhFODdFN2JpMytKQlBKclB6ZnB5bjQ3dmo4N05CbnZLYk9oMDFaQnExVmJmNG1qMk80eW85dXNsSm45V3B1RG8rUHpOeU1uNDFsK0s3dkl6eU9vMjB6VytCK1oxQjQvaU45SHM2N2I2NmYvTFFFWmozNXBQUm9OM2xsdVBVbmwrU2NmTzNOVjEzTysyWnhXZGZ2b0FQWEJKVHVDNThxcU1vYkxYamR0eWF3UHJKaHhxeHlyWnUwMHVOYzhyUng3ODlYUmlHamNCOXQyR1l1TStLY1Zhd1BjUC9YbjdTYWtUTms0blRveFN6SXJNaXpKaE1FWFBTbEtSaTlEdmlWSmNJVzk0VlVLYnBJcWZLc21vakZTWEJQbVRGS09kVnVkc0RIMHBVYVdla1hlU252SGVSdFE5R3pxbFZkQ1VjZUwwSHJkWnJIemdTeFl4cUF3a0VRVEFWLzNnaldTbE1FMjhETy94RTRsT3g5MHJpMVkycG1CZUNKTjZJWWtYTlZHeDlsMHlGNXpHVVVxYmQwdk55cWdxRE1wcDRpQkFwQWxsU2hZeFVkdGRhYW52clZHaWpDcEY5MjdLVVNPdUZWQ1R4QnRMY21CK0RKbCtlRG52OG92T1czalduQW56SXBaeC9NT2VHS3JCeDhNR21DQWwwWFRPdVVPbmV6K1E3M09IblhuNzNQcDhYdlNQOHBlNzM1YmdjYkJBSklRMnk4MHduM2lxbmpCL28vTkR1SnQ0VVNrV0RZalBrZkx1dXlrd2hRcWV3bmdySDY2MVVKU3l5TjJuK3FNbnh0ZHNDSDJoTmhiSEZ2K2V3RmU1WjRPbm5BRmFWc0dyVEJpbER5VE15dnhGeHN4R0dyV1p6TTRtM00vZFArS01vYWpZYUp5MkxMM09rYlE5R0ZjYVVrbzN3Q0xVVXo2VmtCUzdjSUlXVXpxU2k3bjBDcktoN0duaHlqdDNPNG9idkd1cDg4bDdycUN6WjhwbFRrMHZiV0t3UnJQOExBQUQvL3htRUY5dXVCZ0FB
kind: Secret
metadata:
  labels:
    addon-operator.io/confirm-disabling: ''
    addon-operator.io/digest: "036293b384aeb3f533f0305bbfde20f481090ec7"
    addon-operator.io/operator-config-map: addon-operator
    addon-operator.io/operator-namespace: stored
    addon-operator.io/rejected: ''
    addon-operator.io/rendered: ''
    addon-operator.io/revision: "1"
    addon-operator.io/taken-over: ''
    addon-operator.io/unproven: ''
    maintenance.deckhouse.io/no-resource-reconciliation: 'false'
    modifiedAt: "1798531049"
    moduleChecksum: "036293b384aeb3f533f0305bbfde20f4"
    name: random
    owner: helm
    status: deployed
    version: "1"
  name: sh.helm.release.v1.random.v1
  namespace: stored
type: helm.sh/release.v1
---
apiVersion: v1
data:
  text: 'size 1

    '
kind: ConfigMap
metadata:
  annotations:
    meta.helm.sh/release-name: elsewhere
    meta.helm.sh/release-namespace: stored-elsewhere
  labels:
    app.kubernetes.io/managed-by: Helm
    heritage: addon-operator
  name: elsewhere
  namespace: stored-elsewhere
---
apiVersion: v1
data:
  release: SDRzSUFBQUFBQUFDLzZSVTIzS2pPQkQ5RlVyN2lqT0FFM3RRMVR4TXN1dkxaT0tNY3dHYlpXdEtvRFltYmtrc0VuYnNyUDk5UzdqaUpGdlpXMDBWRDlCTmQ1K2owMGRQUkRJQmhCSkFEWnNsMUVCY1VzcUZJdlNKTE1wYW0rOGNLbFJiNElTU3dBdDZIVC9vQk9HZDE2ZG5mUnFFSi8zdVI4LzMrbUdRRUpjZys1OEZISFJlbDVVcGxTU1VqS1UyRE5ISmxhZ1FqTVdpRFRPTkpwUWN1KzVka2k5WmJTeENBWVp4WnBoOWY0ZklHbXA5Nk95ZEJDY2VjUW1yeXVnWVhBZTJHYXA4UmFoc0VGMWlRRlRJREdoQ2Z6MTJQQVkvQ0ZiS2t5MFRhSkczWThsOGRsNUZJdHJtQWE2ekIxWHdoMTh1V1lCTjhyTXFwa0hZSkFMbFhUellYQWdmK1hDd21zOXVsdGZsZVQ4VEE1UGNxU0tKSDNmSmpLdGs5Z1VYMCtxUUwxUXhIdDBnakthOThXaHpPYjc0WEl4SGt3ckVmUUZkWFh6RlpKbU5Jc3kzWjVpTkpzaURKZWJpdnNrRDdDVzM1K0ZpcXN6WFcrL3luN0RkRDl2NGpnK2poZytTZFRhS1RISS8wZk1ZemQ5aHpZYlJLZ21pN1dKYTdmSmg5R0J6ODNqeWtNd211N3M0WENXenE5NTRZRzZUZUxDS3VsOHFQb3krWldLQ3M5dE5rWXRvbDNXajdUeUlkcll1RjlFamo2TWRIMTMxeGlPejQ4TndPNDg1WHBlZkgyOENEQmN6NzVLNFJDaHV5bGFGOTFhcGQzYnE5VTQvK3QyRTdIOXp5WnBoWTZVN2FLbnpKUWoyOXV1bG5lZDVmcWQ5N2p5UHRvL2R4MFdKYjhVWGlqY0lmeEc5UFpEWlpET1BKM2hkbnJmZ2szaHFYb3Q1VVh6NjlCOElkTVArYWRjN1BSRDRWN2IrYVJCNllkSjZRTWxGV2RqRmY5bDQra1IwdVFOQy9iMUxDbFFadzlZbExZY0pFNkFybGx0K2I0cUlOcW9HM25udEhGUnExVlRISEhGSnhScmRldm9ZcVpua1NyeEU5aTR4YWdYV1dZMXNmOTd2WFNLWUxCZWdEYUdrMCttazhpZm5WalYxRHRRNXp2dndqc05TK1dKVjZxejlWTnF6cDZsMEhBT1BoanAvMkZmSHNYd2RQNVdyVW5McVhMU0hjc1dxVkQ1ZkRXMEpzZ3hRMDBQSkV1clNzQUtvd3poWHNxTXFxSmxSdGMxYTFWOGhTK1dQWVQ2ZyttWkQyb0Ewa2NKR3dBV3lVdndZUWdSZVFKMUtYVUhlRnJFOEI2MnZGSWREazQ1ekE0ekhkV25nV3VaZ1F6WG9sc1h6bEJwK2IwQ2I1MC9Ic1RxMlUvMWhtY3BVdnI1QmZiZDFSTHRBNzY4TXF5cmNmaGRnbHNxdVNhNFoyZjhaQUFELy85TnhTZnBmQmdBQQ==
kind: Secret
metadata:
  labels:
    addon-operator.io/confirm-disabling: ''
    addon-operator.io/digest: a92c835c1ba463ae4a23002fef70f7a1cf25a3ad
    addon-operator.io/operator-config-map: addon-operator
    addon-operator.io/operator-namespace: stored
    addon-operator.io/rejected: ''
    addon-operator.io/rendered: df8ffffe1996d716ae690bd58619610e
    addon-operator.io/revision: "1"
    addon-operator.io/taken-over: ''
    addon-operator.io/unproven: ''
    maintenance.deckhouse.io/no-resource-reconciliation: 'false'
    modifiedAt: "1798531049"
    moduleChecksum: df8ffffe1996d716ae690bd58619610e
    name: elsewhere
    owner: helm
    status: deployed
    version: "1"
  name: sh.helm.release.v1.elsewhere.v1
  namespace: stored-elsewhere
type: helm.sh/release.v1
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  annotations:
    meta.helm.sh/release-name: elsewhere
    meta.helm.sh/release-namespace: stored-elsewhere
  labels:
    app.kubernetes.io/managed-by: Helm
    heritage: addon-operator
  name: ledger
  namespace: stored-elsewhere
spec:
  accessModes:
  - ReadWriteOnce
  resources:
    requests:
      storage: "1Gi"
  volumeMode: Filesystem
