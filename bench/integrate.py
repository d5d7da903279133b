"""An azimuthal integration with pyFAI, whose programs have many kernels and launch few of them."""

import numpy
from pyFAI.detectors import Detector
from pyFAI.integrator.azimuthal import AzimuthalIntegrator

SHAPE = (256, 256)


def main() -> None:
    detector = Detector(1e-4, 1e-4, max_shape=SHAPE)
    integrator = AzimuthalIntegrator(dist=0.1, detector=detector, wavelength=1e-10)
    image = numpy.ones(SHAPE, numpy.float32)
    result = integrator.integrate1d(image, 100, method=("bbox", "csr", "opencl"), correctSolidAngle=False)
    # pyFAI falls back to its own code when it finds no device.
    assert result.method.impl_lower == "opencl", result.method
    assert numpy.allclose(result.intensity, 1), result.intensity


if __name__ == "__main__":
    main()
