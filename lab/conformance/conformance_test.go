// Package conformance runs Gateway API's upstream suite against the cluster in KUBECONFIG.
package conformance

import (
	"embed"
	"io/fs"
	"slices"
	"testing"

	upstream "sigs.k8s.io/gateway-api/conformance"
	"sigs.k8s.io/gateway-api/conformance/tests"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
)

//go:embed base.yaml
var base embed.FS

var profiles = []suite.ConformanceProfile{
	suite.GatewayTCPConformanceProfile,
	suite.GatewayUDPConformanceProfile,
}

// These cannot pass without HTTP or HTTPS listeners. docs/reference/conformance.md gives each one's reason.
var needHTTP = []string{
	"GatewayInvalidRouteKind",
	"GatewayInvalidTLSConfiguration",
	"GatewayListenerUnsupportedProtocol",
	"GatewayModifyListeners",
	"GatewayObservedGenerationBump",
	"GatewaySecretInvalidReferenceGrant",
	"GatewaySecretMissingReferenceGrant",
	"GatewaySecretReferenceGrantAllInNamespace",
	"GatewaySecretReferenceGrantSpecific",
	"TCPRouteInvalidNonTCPListener",

	// Extended.
	"GatewayInfrastructure",
	"GatewayOptionalAddressValue",
	"GatewayStaticAddresses",
	"ListenerSetAllowedNamespaceNone",
	"ListenerSetAllowedNamespaceSame",
	"ListenerSetAllowedNamespaceSelector",
	"ListenerSetDefaultNotAllowed",
	"ListenerSetHostnameConflict",
	"ListenerSetProtocolConflict",
	"ListenerSetReferenceGrant",
}

func TestConformance(t *testing.T) {
	// The supported features are left unset, so the suite reads them from the GatewayClass.
	options := upstream.DefaultOptions(t)
	options.GatewayClassName = "blixt"
	options.SkipTests = needHTTP
	options.CleanupBaseResources = false // The whole cluster goes afterwards.
	options.BaseManifests = "base.yaml"
	options.ManifestFS = []fs.FS{&upstream.Manifests, base}

	runner, err := suite.NewConformanceTestSuite(options)
	if err != nil {
		t.Fatal(err)
	}
	selected := slices.DeleteFunc(slices.Clone(tests.ConformanceTests), outsideProfiles)
	runner.Setup(t, selected)
	if err := runner.Run(t, selected); err != nil {
		t.Fatal(err)
	}
}

func outsideProfiles(test suite.ConformanceTest) bool {
	return !slices.ContainsFunc(profiles, func(profile suite.ConformanceProfile) bool {
		return profile.CoreFeatures.Union(profile.ExtendedFeatures).HasAll(test.Features...)
	})
}
